//! The subcommands for a CI pipeline: `lock`, `image`, `gate`, `cache` and `schema`.

use super::output::{WithOutput, print};
use crate::cli::commands::{cache, gate, image, lock};
use crate::error::Result;
use crate::report::format;

const LOCK_EXAMPLES: &str = "\
Examples:
  stackcheck lock                                        Check this folder's lock or requirements
  stackcheck lock requirements.txt --python 3.11         Resolve for Python 3.11, then check
  stackcheck lock uv.lock --gpu h100 --driver 580.95.05  Check against a target GPU and driver
  stackcheck lock pylock.toml --image base.tar           Check against a base image";

const IMAGE_EXAMPLES: &str = "\
Examples:
  stackcheck image docker://example.com/team/app:v2        Read an image from its registry
  stackcheck image app.sif                                 Check files alone, with no target
  stackcheck image app.tar --gpu h100 --driver 580.95.05   Check against a target GPU and driver
  docker save app:v2 | stackcheck image -                  Read an image from standard input
  stackcheck image oci-folder --tag v2 --env /opt/venv     Check one environment of one tag";

const GATE_EXAMPLES: &str = "\
Examples:
  stackcheck gate --init                                     Create an initial stackcheck.toml
  stackcheck gate                                            Check every input on every target
  stackcheck gate --format junit -o gate.xml --format text   Write a report for CI as well";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Check a lock file without installing it
    #[command(after_help = LOCK_EXAMPLES)]
    Lock(Box<WithOutput<lock::Options>>),
    /// Check a container image without running it
    #[command(after_help = IMAGE_EXAMPLES)]
    Image(Box<WithOutput<image::Options>>),
    /// Check every input in stackcheck.toml against every target listed there
    #[command(after_help = GATE_EXAMPLES)]
    Gate {
        /// Create an initial policy file and exit
        #[arg(long, conflicts_with_all = ["ignore", "format", "output"])]
        init: bool,
        #[command(flatten)]
        command: WithOutput<gate::Options>,
    },
    /// Show, empty, export or import the cache of wheel summaries
    #[command(subcommand)]
    Cache(cache::Action),
    /// Print the JSON Schema of `--format json`
    Schema,
}

impl Command {
    pub fn execute(self) -> Result<u8> {
        match self {
            Self::Lock(command) => command.run(lock::run),
            Self::Cache(action) => print(&cache::run(&action)?),
            Self::Image(command) => command.run(image::run),
            Self::Gate { init: true, command } => print(&gate::init(&command.options)?),
            Self::Gate { init: false, command } => command.run(gate::run),
            Self::Schema => print(&format::json_schema()),
        }
    }
}
