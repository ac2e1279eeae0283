//! `stackcheck host`.

use std::path::PathBuf;

use crate::error::Result;
use crate::report::shell::Shell;
use crate::report::{Check, Report};
use crate::source::System;

#[derive(Debug, Default, clap::Args, serde::Deserialize)]
#[group(skip)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Read everything, /proc, /sys and /dev included, from under this folder, and run no probe
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<Report> {
    let system = System::open(options.root.as_deref())?;
    let mut report = Report::new("host", "this machine");
    report.skip(Check::Host, "no host check is built yet");
    Ok(report.finish(&Shell::on(&system)))
}
