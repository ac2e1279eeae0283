//! `stackcheck snapshot`: records a machine, without checking it.

use std::path::PathBuf;

use super::host;
use crate::cli::commands::env;
use crate::error::Result;
use crate::machine::host::snapshot::Snapshot;
use crate::python::inspect::Inspector;
use crate::source::System;
use crate::stack::survey::{Survey, SurveyOptions};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Also record this Python environment's packages and libraries
    #[arg(long, value_name = "PATH")]
    pub env: Option<PathBuf>,
    /// The snapshot's name in reports [default: the host name]
    #[arg(long, value_name = "NAME")]
    pub label: Option<String>,
    #[command(flatten)]
    pub probe: host::ProbeArgs,
}

pub fn run(options: &Options) -> Result<Snapshot> {
    let inspector = Inspector::new(System::open(options.probe.root.as_deref())?);
    let survey =
        |path| Survey::collect(&env::open(&inspector, Some(path))?, &SurveyOptions::default());
    let environment = options.env.as_deref().map(survey).transpose()?.map(|it| it.inventory());
    let host = host::collect(&inspector, &options.probe.to_options(false));
    let label = options.label.clone().or_else(|| host_name(&inspector.system));
    Ok(Snapshot::new(label.unwrap_or_else(|| "unnamed".into()), host, environment))
}

fn host_name(system: &System) -> Option<String> {
    let files = ["/proc/sys/kernel/hostname", "/etc/hostname"];
    files.iter().find_map(|path| system.source.read_value(path).filter(|name| !name.is_empty()))
}
