//! The commands for a build pipeline.

use super::output::{self, Output, PASSED};
use crate::cli::commands::{cache, gate, image, lock};
use crate::error::Result;
use crate::report::format;

const LOCK_EXAMPLES: &str = "\
Examples:
  stackcheck lock                                        The lock or the requirements in this folder
  stackcheck lock requirements.txt --python 3.11         As they resolve for that Python
  stackcheck lock uv.lock --gpu h100 --driver 580.95.05  Against the machine where it will run
  stackcheck lock pylock.toml --image base.tar           On the image that it will be installed in";

const IMAGE_EXAMPLES: &str = "\
Examples:
  stackcheck image docker://example.com/team/app:v2        Straight from its registry
  stackcheck image app.sif                                 Check its files alone
  stackcheck image app.tar --gpu h100 --driver 580.95.05   Against the machine where it will run
  docker save app:v2 | stackcheck image -                  Straight from the engine
  stackcheck image oci-folder --tag v2 --env /opt/venv     One environment of one image";

const GATE_EXAMPLES: &str = "\
Examples:
  stackcheck gate --init                                     Write a starting stackcheck.toml
  stackcheck gate                                            Check everything in it on every target
  stackcheck gate --format junit -o gate.xml --format text   Write a report for CI as well";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Will this lock file work once it is installed? Nothing is installed
    #[command(after_help = LOCK_EXAMPLES)]
    Lock {
        #[command(flatten)]
        options: Box<lock::Options>,
        #[command(flatten)]
        output: Output,
    },
    /// Does this container image work on a stated target? It is not run
    #[command(after_help = IMAGE_EXAMPLES)]
    Image {
        #[command(flatten)]
        options: Box<image::Options>,
        #[command(flatten)]
        output: Output,
    },
    /// Does everything in stackcheck.toml pass on every target in it?
    #[command(after_help = GATE_EXAMPLES)]
    Gate {
        /// Write a starting policy, and check nothing
        #[arg(long, conflicts_with_all = ["ignore", "format", "output"])]
        init: bool,
        #[command(flatten)]
        options: gate::Options,
        #[command(flatten)]
        output: Output,
    },
    /// Show, empty, export or import the cache of wheels' summaries
    #[command(subcommand)]
    Cache(cache::Action),
    /// Print the JSON Schema of `--format json`
    Schema,
}

impl Command {
    pub fn execute(self) -> Result<u8> {
        let print = |text: String| output::write(None, &text).map(|()| PASSED);
        match self {
            Self::Lock { options, output } => output.deliver(|| lock::run(&options)),
            Self::Cache(action) => print(cache::run(&action)?),
            Self::Image { options, output } => output.deliver(|| image::run(&options)),
            Self::Gate { init: true, options, .. } => print(gate::init(&options)?),
            Self::Gate { options, output, .. } => output.deliver(|| gate::run(&options)),
            Self::Schema => print(format::json_schema()),
        }
    }
}
