//! Describes a running process: the rows of its layers, its libraries and its variables.

use itertools::Itertools;
use serde_json::json;

use crate::checks::Layer;
use crate::machine::host::Host;
use crate::machine::process::{MappedLibrary, RunningProcess};
use crate::report::{Report, ReportSection, Table};
use crate::source::paths;
use crate::text::{count, list};

pub fn describe(process: &RunningProcess, host: &Host, report: &mut Report) {
    let RunningProcess { libraries, variables, open_nodes, device_rules, .. } = process;
    let (cgroup, in_container) = (&device_rules.cgroup, process.container_devices.is_some());
    if let Some(driver) = host.driver_version() {
        report.set_layer(Layer::Driver, driver.to_string());
    }
    let total = count(process.mapped_objects, "shared object");
    report.set_layer(
        Layer::Libraries,
        format!("{total}, {} of NVIDIA's or torch's", libraries.len()),
    );
    if process.uses_cuda {
        let nodes = if open_nodes.is_empty() { "none".into() } else { list(open_nodes) };
        report.set_layer(Layer::Devices, format!("{nodes} open"));
    }
    if in_container {
        report.set_layer(Layer::Container, format!("mounts of its own, in the cgroup {cgroup}"));
    }
    let libraries = libraries.iter().sorted_by_key(|it| (!it.is_driver_library(), it.name()));
    let library_rows = libraries.clone().map(|it| {
        vec![it.name(), list(it.version), list(&it.owner), paths::text(paths::parent(&it.path))]
    });
    let variable_rows = variables.iter().map(|(name, value)| vec![name.clone(), value.clone()]);
    let tables = [
        Table::new(&["Library", "Version", "Owner", "Folder"], library_rows),
        Table::new(&["Variable", "Value at its start"], variable_rows),
    ];
    report
        .sections
        .extend(tables.into_iter().filter_map(Table::non_empty).map(ReportSection::Table));

    let record = |it: &MappedLibrary| {
        let (path, changed) = (paths::text(&it.path), it.change.is_some());
        let package = it.owner.as_ref().map(|owner| &owner.name);
        json!({ "path": path, "version": it.version, "package": package, "changed": changed })
    };
    let facts = json!({
        "executable": paths::text(&process.executable),
        "libraries": libraries.map(record).collect_vec(),
        "open_nodes": open_nodes,
        "variables": variables,
        "cgroup": cgroup,
        "in_container": in_container,
    });
    report.add_fact("process", facts);
}
