//! `stackcheck host`: checks a machine's driver, devices and GPUs.

use std::path::PathBuf;
use std::time::Duration;

use crate::checks;
use crate::checks::host::Purpose;
use crate::cli::commands::args::seconds;
use crate::error::Result;
use crate::fix::shell::Shell;
use crate::machine::host::snapshot::Snapshot;
use crate::machine::host::{Host, ProbeOptions};
use crate::native::loader::{Loader, SimulatedProcess};
use crate::python::inspect::Inspector;
use crate::report::{Report, Reporter, overview};
use crate::source::{System, paths};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Fail unless exactly this many GPUs are usable
    #[arg(long, value_name = "N")]
    pub expect_gpus: Option<usize>,
    /// Run a small kernel on each GPU, and show peer access
    #[arg(long, conflicts_with_all = ["root", "target"])]
    pub launch: bool,
    #[command(flatten)]
    pub probe: ProbeArgs,
    /// Diagnose the machine in this snapshot instead of this one
    #[arg(long, value_name = "SNAPSHOT", conflicts_with = "root")]
    pub target: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct ProbeArgs {
    /// The timeout for each probe [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = seconds())]
    timeout: Option<Duration>,
    /// Read everything, /proc, /sys and /dev included, from under this folder, and run no probe
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<Report> {
    let inspector = Inspector::new(System::open(options.probe.root.as_deref())?);
    let (subject, host) = match &options.target {
        Some(path) => Snapshot::read(path).map(|snapshot| (snapshot.label, snapshot.host))?,
        None => {
            let subject = options.probe.root.as_deref().map_or("this machine".into(), paths::text);
            (subject, collect(&inspector, &options.probe.to_options(options.launch)))
        }
    };
    let mut report = Report::new("host", subject);
    let purpose = Purpose::Machine { launch_requested: options.launch };
    let findings = checks::host::check(&host, purpose, options.expect_gpus);
    overview::host::describe(&host, &findings.found, &mut report);
    overview::host::describe_boot_and_launch(&host, &mut report);
    report.add(findings, Reporter::new(&Shell::for_system(&inspector.system)));
    Ok(report)
}

impl ProbeArgs {
    pub(super) fn to_options(&self, launch: bool) -> ProbeOptions {
        ProbeOptions { launch, timeout: self.timeout.unwrap_or(ProbeOptions::default().timeout) }
    }
}

/// Collects the facts of the machine, as a program without a search path of its own sees it.
pub fn collect(inspector: &Inspector, probing: &ProbeOptions) -> Host {
    let loader = Loader::new(inspector, None);
    let (process, _) = SimulatedProcess::start(&loader, None);
    let mut host = Host::collect(&inspector.system, &process, probing);
    host.read_installation(&inspector.system);
    host
}
