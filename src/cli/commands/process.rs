//! `stackcheck process`: checks the libraries that a running process has loaded.

use std::path::PathBuf;

use super::waivers::WaiverArgs;
use crate::checks;
use crate::error::Result;
use crate::fix::shell::Shell;
use crate::machine::host::Host;
use crate::machine::process::RunningProcess;
use crate::report::{Report, Reporter, overview};
use crate::source::System;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The process ID, as `ps` shows it here
    pub pid: u32,
    /// Read /proc, /sys and /dev from under this folder
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    #[command(flatten)]
    pub waivers: WaiverArgs,
}

pub fn run(options: &Options) -> Result<Report> {
    options.waivers.apply(None, |audience| {
        let system = System::open(options.root.as_deref())?;
        let (process, host) = (RunningProcess::read(&system, options.pid)?, Host::read(&system));
        let mut report =
            Report::new("process", format!("{} ({})", options.pid, process.executable.display()));
        let findings = checks::process::check(&process, &host);
        overview::process::describe(&process, &host, &mut report);
        report.add(findings, Reporter::new(&Shell::for_system(&system)).options(audience));
        Ok(report)
    })
}
