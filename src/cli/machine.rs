//! The commands that look at machines.

use super::{Output, PASSED};
use crate::commands::machine;
use crate::error::Result;
use crate::probes;

const HOST_EXAMPLES: &str = "\
Examples:
  stackcheck host                            Find why CUDA does not initialise
  stackcheck host --expect-gpus 8 --launch   Prove that eight GPUs run a kernel
  stackcheck host --verbose                  Also show the settings that slow a GPU server
  stackcheck host --target node7.json        Diagnose a machine from its snapshot";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Does CUDA initialise here, and if not, why?
    #[command(after_help = HOST_EXAMPLES)]
    Host {
        #[command(flatten)]
        options: machine::host::Options,
        #[command(flatten)]
        output: Output,
    },
    #[command(hide = true, subcommand)]
    Probe(probes::Request),
}

impl Command {
    pub fn execute(self) -> Result<u8> {
        match self {
            Self::Host { options, output } => output.deliver(|| machine::host::run(&options)),
            Self::Probe(request) => request.serve().map(|()| PASSED),
        }
    }
}
