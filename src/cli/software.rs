//! The commands that look at environments and binaries.

use super::output::{self, Output, PASSED};
use crate::cli::commands::{abi, env, explain, fix, index, lib, process, program};
use crate::error::Result;

const ENV_EXAMPLES: &str = "\
Examples:
  stackcheck env                                    The active environment, on this machine
  stackcheck env .venv --no-host                    Its files alone, on a machine with no GPU
  stackcheck env .venv --gpu h100 --driver 580.95.05   Against the machine where it will run
  stackcheck env .venv --import torch,vllm          Confirm the verdict by importing
  stackcheck env .venv --with torch==2.10.0         What would that upgrade break?";

const FIX_EXAMPLES: &str = "\
Examples:
  stackcheck fix                                    One plan for the active environment
  stackcheck fix .venv --keep torch --apply         Move the others, after asking
  stackcheck fix . --gpu rtx4090 --driver 550.54.15   A uv project, for the machine where it will run
  stackcheck fix requirements.txt --python 3.11     Before anything is installed";

const PROGRAM_EXAMPLES: &str = "\
Examples:
  stackcheck program llama-server                   A program on PATH, with its plug-ins
  stackcheck program /opt/app/bin --gpu l4 --driver 535.230.02   A folder of them, on that machine";

const PROCESS_EXAMPLES: &str = "\
Example:
  sudo stackcheck process \"$(pgrep -n ollama)\"";

const ABI_EXAMPLES: &str = "\
Examples:
  stackcheck abi common_ops.abi3.so torch/lib   Does the extension bind to this torch?
  stackcheck abi kernels.whl .venv              Would the wheel work there? Nothing is installed
  stackcheck abi kernels.whl                    Which torch, CUDA, driver and GPUs does it need?";

const LIB_EXAMPLES: &str = "\
Examples:
  stackcheck lib libnvrtc.so.13                  As any program would ask
  stackcheck lib libcudnn.so.9 --env .venv       As Python would, after `import torch`
  stackcheck lib libcublasLt.so.12 --from libcublas.so.12   With that library's run path";

const EXPLAIN_EXAMPLES: &str = "\
Examples:
  stackcheck explain abi-mismatch
  stackcheck explain 999
  stackcheck explain _ZN3c104cuda29c10_cuda_check_implementationEiPKcS2_ib
  python serve.py 2>&1 | stackcheck explain -
  stackcheck explain - --env .venv < server.log     Which of its possible causes holds there?";

const INDEX_EXAMPLES: &str = "\
Examples:
  stackcheck index nightlies.idx torch-2.17.0.dev20261220+cu132-*.whl
  stackcheck env --matrix nightlies.idx";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Does this Python environment work here, or on a stated target?
    #[command(after_help = ENV_EXAMPLES)]
    Env {
        #[command(flatten)]
        options: Box<env::Options>,
        #[command(flatten)]
        output: Output,
    },
    /// Which one set of changes makes this environment, project or lock file work?
    #[command(after_help = FIX_EXAMPLES)]
    Fix {
        #[command(flatten)]
        options: Box<fix::Options>,
        #[command(flatten)]
        output: Output,
    },
    /// Does this executable work here, or on a stated target? It is not run
    #[command(after_help = PROGRAM_EXAMPLES)]
    Program {
        #[command(flatten)]
        options: Box<program::Options>,
        #[command(flatten)]
        output: Output,
    },
    /// What has this running process loaded, and what is wrong with that?
    #[command(after_help = PROCESS_EXAMPLES)]
    Process {
        #[command(flatten)]
        options: process::Options,
        #[command(flatten)]
        output: Output,
    },
    /// Do these binaries link against those? With no provider: what do they need?
    #[command(after_help = ABI_EXAMPLES)]
    Abi {
        #[command(flatten)]
        options: abi::Options,
        #[command(flatten)]
        output: Output,
    },
    /// Which file does the loader pick for a name, and where did it look?
    #[command(after_help = LIB_EXAMPLES)]
    Lib {
        #[command(flatten)]
        options: lib::Options,
        #[command(flatten)]
        output: Output,
    },
    /// What does this finding code, CUDA code, symbol or pasted error mean?
    #[command(after_help = EXPLAIN_EXAMPLES)]
    Explain {
        #[command(flatten)]
        options: Box<explain::Options>,
        #[command(flatten)]
        output: Output,
    },
    /// Add a nightly or a private build of torch to an index, for --matrix
    #[command(after_help = INDEX_EXAMPLES)]
    Index(index::Options),
}

impl Command {
    pub fn execute(self) -> Result<u8> {
        match self {
            Self::Env { options, output } => output.deliver(|| env::run(&options)),
            Self::Fix { options, output } => {
                output.deliver(|| fix::run(&options, output.fail_on()))
            }
            Self::Program { options, output } => output.deliver(|| program::run(&options)),
            Self::Process { options, output } => output.deliver(|| process::run(&options)),
            Self::Abi { options, output } => output.deliver(|| abi::run(&options)),
            Self::Lib { options, output } => output.deliver(|| lib::run(&options)),
            Self::Explain { options, output } => output.deliver(|| explain::run(&options)),
            Self::Index(options) => output::write(None, &index::run(&options)?).map(|()| PASSED),
        }
    }
}
