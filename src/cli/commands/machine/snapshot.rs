//! `stackcheck snapshot`. It records and does not judge, so it gives a snapshot, not a report.

use std::path::PathBuf;

use super::host;
use crate::cli::commands::env;
use crate::error::Result;
use crate::machine::host::snapshot::Snapshot;
use crate::python::inspect::Inspector;
use crate::source::System;
use crate::stack::survey::{Survey, SurveyOptions};

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Also record this Python environment's packages and libraries
    #[arg(long, value_name = "PATH")]
    pub env: Option<PathBuf>,
    /// The snapshot's name in reports [default: the host name]
    #[arg(long, value_name = "NAME")]
    pub label: Option<String>,
    /// The time limit for each probe [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout: Option<u32>,
    /// Read everything, /proc, /sys and /dev included, from under this folder, and run no probe
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<Snapshot> {
    let inspector = Inspector::new(System::open(options.root.as_deref())?);
    let survey =
        |path| Survey::take(&env::open(&inspector, Some(path))?, &SurveyOptions::default());
    let environment =
        options.env.as_deref().map(survey).transpose()?.map(|survey| survey.inventory());
    let host = host::collect(&inspector, &host::probing(false, options.timeout));
    let label = options.label.clone().or_else(|| host_name(&inspector.system));
    Ok(Snapshot::new(label.unwrap_or_else(|| "unnamed".into()), host, environment))
}

fn host_name(system: &System) -> Option<String> {
    let files = ["/proc/sys/kernel/hostname", "/etc/hostname"];
    files.iter().find_map(|path| system.source.read_value(path).filter(|name| !name.is_empty()))
}
