//! The commands that look at machines.

use super::Output;
use crate::commands::machine;
use crate::error::Result;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Does CUDA initialise here, and if not, why?
    Host {
        #[command(flatten)]
        options: machine::host::Options,
        #[command(flatten)]
        output: Output,
    },
}

impl Command {
    pub fn execute(self) -> Result<u8> {
        match self {
            Self::Host { options, output } => output.deliver(|| machine::host::run(&options)),
        }
    }
}
