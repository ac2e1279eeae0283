//! The subcommands that check environments and binaries.

use super::output::{self, WithOutput};
use crate::cli::commands::{abi, debug_module, env, explain, fix, index, lib, process, program};
use crate::error::Result;

const ENV_EXAMPLES: &str = "\
Examples:
  stackcheck env                                    Check the active environment on this machine
  stackcheck env .venv --no-host                    Check files alone, on a machine with no GPU
  stackcheck env .venv --gpu h100 --driver 580.95.05   Check against a target GPU and driver
  stackcheck env .venv --import torch,vllm          Confirm the verdict by importing
  stackcheck env .venv --with torch==2.10.0         Show what that upgrade would break";

const FIX_EXAMPLES: &str = "\
Examples:
  stackcheck fix                                    Plan a fix for the active environment
  stackcheck fix .venv --keep torch --apply         Change only other packages, after asking
  stackcheck fix . --gpu rtx4090 --driver 550.54.15   Plan a uv project for a target machine
  stackcheck fix requirements.txt --python 3.11     Plan before anything is installed";

const PROGRAM_EXAMPLES: &str = "\
Examples:
  stackcheck program llama-server                   Check a program on PATH, with its plug-ins
  stackcheck program /opt/app/bin --gpu l4 --driver 535.230.02   Check a folder against a target";

const PROCESS_EXAMPLES: &str = "\
Example:
  sudo stackcheck process \"$(pgrep -n ollama)\"";

const ABI_EXAMPLES: &str = "\
Examples:
  stackcheck abi common_ops.abi3.so torch/lib   Check that the extension binds to this torch
  stackcheck abi kernels.whl .venv              Check a wheel there without installing it
  stackcheck abi kernels.whl                    Show the torch, CUDA, driver and GPUs it needs";

const LIB_EXAMPLES: &str = "\
Examples:
  stackcheck lib libnvrtc.so.13                  Search as any program would
  stackcheck lib libcudnn.so.9 --env .venv       Search as Python would, after `import torch`
  stackcheck lib libcublasLt.so.12 --from libcublas.so.12   Search with that library's run path";

const EXPLAIN_EXAMPLES: &str = "\
Examples:
  stackcheck explain abi-mismatch
  stackcheck explain 999
  stackcheck explain _ZN3c104cuda29c10_cuda_check_implementationEiPKcS2_ib
  python serve.py 2>&1 | stackcheck explain -
  stackcheck explain - --env .venv < server.log     Find which possible cause applies there";

const INDEX_EXAMPLES: &str = "\
Examples:
  stackcheck index nightlies.idx torch-2.17.0.dev20261220+cu132-*.whl
  stackcheck env --matrix nightlies.idx";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Check a Python environment, on this machine or against a target
    #[command(after_help = ENV_EXAMPLES)]
    Env(Box<WithOutput<env::Options>>),
    /// Find one plan that fixes an environment, a project or a lock file
    #[command(after_help = FIX_EXAMPLES)]
    Fix(Box<WithOutput<fix::Options>>),
    /// Check an executable without running it, on this machine or against a target
    #[command(after_help = PROGRAM_EXAMPLES)]
    Program(Box<WithOutput<program::Options>>),
    /// Check the libraries that a running process has loaded
    #[command(after_help = PROCESS_EXAMPLES)]
    Process(WithOutput<process::Options>),
    /// Check that binaries link against their providers, or show what they need
    #[command(after_help = ABI_EXAMPLES)]
    Abi(WithOutput<abi::Options>),
    /// Show which file the loader picks for a library name, and where it searches
    #[command(after_help = LIB_EXAMPLES)]
    Lib(WithOutput<lib::Options>),
    /// Explain a finding code, a CUDA error code, a symbol or a pasted error
    #[command(after_help = EXPLAIN_EXAMPLES)]
    Explain(Box<WithOutput<explain::Options>>),
    /// Add a nightly or a private build of torch to an index, for --matrix
    #[command(after_help = INDEX_EXAMPLES)]
    Index(index::Options),
    /// Print what the model of an import keeps of a Python file
    #[command(hide = true)]
    DebugModule(debug_module::Options),
}

impl Command {
    pub fn execute(self) -> Result<u8> {
        match self {
            Self::Env(command) => command.run(env::run),
            Self::Fix(command) => command.run(|args| fix::run(args, command.output.fail_on())),
            Self::Program(command) => command.run(program::run),
            Self::Process(command) => command.run(process::run),
            Self::Abi(command) => command.run(abi::run),
            Self::Lib(command) => command.run(lib::run),
            Self::Explain(command) => command.run(explain::run),
            Self::DebugModule(options) => output::print(&debug_module::run(&options)?),
            Self::Index(options) => output::print(&index::run(&options)?),
        }
    }
}
