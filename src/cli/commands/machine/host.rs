//! `stackcheck host`.

use std::path::PathBuf;
use std::time::Duration;

use crate::checks::machine::Purpose;
use crate::checks::{self, Check, Layer};
use crate::error::Result;
use crate::fix::shell::Shell;
use crate::machine::host::snapshot::Snapshot;
use crate::machine::host::{Host, Probing};
use crate::machine::probes::Launch;
use crate::native::loader::{Loader, Process};
use crate::python::inspect::Inspector;
use crate::report::Report;
use crate::source::{System, paths};
use crate::text::count;

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Fail unless exactly this many GPUs are usable
    #[arg(long, value_name = "N")]
    pub expect_gpus: Option<usize>,
    /// Run a small kernel on each GPU, and show peer access
    #[arg(long, conflicts_with_all = ["root", "target"])]
    pub launch: bool,
    /// The time limit for each probe [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout: Option<u32>,
    /// Read everything, /proc, /sys and /dev included, from under this folder, and run no probe
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Diagnose the machine in this snapshot instead of this one
    #[arg(long, value_name = "SNAPSHOT", conflicts_with = "root")]
    pub target: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<Report> {
    let inspector = Inspector::new(System::open(options.root.as_deref())?);
    let (subject, host) = match &options.target {
        Some(path) => Snapshot::read(path).map(|snapshot| (snapshot.label, snapshot.host))?,
        None => {
            let subject = options.root.as_deref().map_or("this machine".into(), paths::text);
            (subject, collect(&inspector, &probing(options.launch, options.timeout)))
        }
    };
    let mut report = Report::new("host", subject);
    checks::machine::check(&host, Purpose::Machine, options.expect_gpus, &mut report);
    account_for_launch(&host, options.launch, &mut report);
    Ok(report.finish(&Shell::on(&inspector.system)))
}

pub(super) fn probing(launch: bool, timeout: Option<u32>) -> Probing {
    let time_limit = timeout.map(|seconds| Duration::from_secs(seconds.into()));
    Probing { launch, time_limit: time_limit.unwrap_or(Probing::default().time_limit) }
}

/// The machine as a program with no search path of its own finds it.
pub fn collect(inspector: &Inspector, probing: &Probing) -> Host {
    let loader = Loader::new(inspector, None);
    let mut host = Host::collect(&inspector.system, &Process::start(&loader, None).0, probing);
    host.read_installation(&inspector.system);
    host
}

fn account_for_launch(host: &Host, requested: bool, report: &mut Report) {
    let devices = host.cuda().into_iter().flat_map(|cuda| &cuda.devices);
    let launches: Vec<_> = devices.filter_map(|device| device.launch.as_ref()).collect();
    if !launches.is_empty() {
        let passed =
            launches.iter().filter(|launch| matches!(launch, Launch::Passed { .. })).count();
        report.layer(Layer::GpuCode, format!("a test kernel ran on {}", count(passed, "GPU")));
    } else if requested {
        report.skip(Check::Launch, "there was no GPU to run a kernel on");
    } else if host.cuda_init() == Some(0) {
        report.skip(Check::Launch, "--launch runs a kernel on each GPU");
    }
}
