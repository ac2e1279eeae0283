//! `stackcheck process`.

use std::path::PathBuf;

use itertools::Itertools;
use serde_json::json;

use super::waiving::Waiving;
use crate::checks::{self, Layer};
use crate::error::Result;
use crate::fix::shell::Shell;
use crate::machine::host::Host;
use crate::machine::process::{MappedLibrary, RunningProcess};
use crate::report::{Report, Table};
use crate::source::{System, paths};
use crate::text::{count, list};

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The process's number, as `ps` shows it here
    pub pid: u32,
    /// Read /proc, /sys and /dev from under this folder
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    #[command(flatten)]
    pub waiving: Waiving,
}

pub fn run(options: &Options) -> Result<Report> {
    options.waiving.around(None, |audience| {
        let system = System::open(options.root.as_deref())?;
        let (process, host) = (RunningProcess::read(&system, options.pid)?, Host::read(&system));
        let mut report =
            Report::new("process", format!("{} ({})", options.pid, process.executable.display()));
        describe(&process, &host, &mut report);
        checks::process::check(&process, &host, &mut report);
        Ok(report.finish_for(audience, &Shell::on(&system)))
    })
}

fn describe(process: &RunningProcess, host: &Host, report: &mut Report) {
    let RunningProcess { libraries, variables, open_nodes, device_rules, .. } = process;
    if let Some(driver) = host.driver_version() {
        report.layer(Layer::Driver, driver.to_string());
    }
    report.layer(
        Layer::Libraries,
        format!(
            "{}, {} of NVIDIA's or torch's",
            count(process.mapped_objects, "shared object"),
            libraries.len()
        ),
    );
    if process.uses_cuda {
        report.layer(
            Layer::Devices,
            if open_nodes.is_empty() {
                "none open".into()
            } else {
                format!("{} open", list(open_nodes))
            },
        );
    }
    if process.container_devices.is_some() {
        report.layer(
            Layer::Container,
            format!("mounts of its own, in the cgroup {}", device_rules.cgroup),
        );
    }
    let libraries =
        libraries.iter().sorted_by_key(|it| (!it.is_drivers(), it.name())).collect_vec();
    let row = |it: &&MappedLibrary| {
        vec![it.name(), list(it.version), list(&it.owner), paths::text(paths::folder_of(&it.path))]
    };
    let tables = [
        Table::new(&["Library", "Version", "Owner", "Folder"], libraries.iter().map(row)),
        Table::new(
            &["Variable", "Value at its start"],
            variables.iter().map(|(name, value)| vec![name.clone(), value.clone()]),
        ),
    ];
    tables.into_iter().filter(|table| !table.rows.is_empty()).for_each(|table| report.table(table));

    let record = |it: &&MappedLibrary| {
        let owner = it.owner.as_ref().map(|owner| &owner.name);
        json!({ "path": paths::text(&it.path), "version": it.version, "package": owner, "changed": it.change.is_some() })
    };
    let facts = json!({
        "executable": paths::text(&process.executable),
        "libraries": libraries.iter().map(record).collect_vec(),
        "open_nodes": open_nodes,
        "variables": variables,
        "cgroup": device_rules.cgroup,
        "in_container": process.container_devices.is_some(),
    });
    report.fact("process", facts);
}
