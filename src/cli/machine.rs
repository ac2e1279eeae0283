//! The subcommands that check, record and compare machines.

use std::path::PathBuf;

use super::output::{self, EXIT_PASSED, WithOutput};
use crate::cli::commands::machine;
use crate::error::Result;
use crate::machine::probes;

const HOST_EXAMPLES: &str = "\
Examples:
  stackcheck host                            Find why CUDA does not initialise
  stackcheck host --expect-gpus 8 --launch   Prove that eight GPUs run a kernel
  stackcheck host --verbose                  Also show the settings that slow a GPU server
  stackcheck host --target node7.json        Diagnose a machine from its snapshot";

const LXC_EXAMPLES: &str = "\
Examples:
  stackcheck lxc                             Check every container on this host
  stackcheck lxc 101 --fix                   Show the change that fixes Proxmox container 101
  stackcheck lxc 101 --write                 Make that change, with a backup
  stackcheck lxc 101 --numa-node 0 --write   Keep only the GPUs on NUMA node 0
  stackcheck lxc trainer                     Check a container of LXC, Incus or LXD by its name";

const SNAPSHOT_EXAMPLES: &str = "\
Examples:
  stackcheck snapshot -o before.json                Record this machine
  stackcheck snapshot --env /opt/venv -o node.json  Record an environment with it
  stackcheck env .venv --target node.json           Check an environment against that machine";

const DIFF_EXAMPLES: &str = "\
Examples:
  stackcheck diff before.json after.json   Show what an upgrade changed, and what it breaks
  stackcheck diff nodes/*.json             Find the nodes that differ from the rest";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Check that CUDA initialises on this machine, and find the cause if it does not
    #[command(after_help = HOST_EXAMPLES)]
    Host(WithOutput<machine::host::Options>),
    /// Check a container's GPU passthrough against the running host
    #[command(after_help = LXC_EXAMPLES)]
    Lxc(WithOutput<machine::lxc::Options>),
    /// Record this machine in a file, for `diff`, `--target` or a bug report
    #[command(after_help = SNAPSHOT_EXAMPLES)]
    Snapshot {
        #[command(flatten)]
        options: machine::snapshot::Options,
        /// The file to write; `-` or none is standard output
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Compare snapshots, to find what changed or which node differs
    #[command(after_help = DIFF_EXAMPLES)]
    Diff(WithOutput<machine::diff::Options>),
    #[command(hide = true, subcommand)]
    Probe(probes::Request),
}

impl Command {
    pub fn execute(self) -> Result<u8> {
        match self {
            Self::Host(command) => command.run(machine::host::run),
            Self::Lxc(command) => command.run(machine::lxc::run),
            Self::Snapshot { options, output: file } => {
                let file = file.as_deref().filter(|file| *file != "-");
                output::write(file, &machine::snapshot::run(&options)?.to_json())
                    .map(|()| EXIT_PASSED)
            }
            Self::Diff(command) => command.run(machine::diff::run),
            Self::Probe(request) => request.serve().map(|()| EXIT_PASSED),
        }
    }
}
