//! Describes the containers that `stackcheck lxc` checked, and the changes to their files.

use itertools::Itertools;
use serde::Serialize;

use crate::checks::lxc::Passthrough;
use crate::checks::{Code, Layer};
use crate::machine::host::Host;
use crate::report::{Report, ReportSection, Table};
use crate::source::paths;
use crate::text::{count, printable};

/// One container, as the report's facts list it.
#[derive(Debug, Serialize)]
pub struct CheckedContainer {
    config: String,
    /// Text such as `Proxmox, privileged, 8 GPUs`.
    summary: String,
    pub diff: Option<String>,
    pub backup: Option<String>,
    /// Incus or LXD, if one of them keeps the configuration in its database.
    #[serde(skip)]
    database_owner: Option<&'static str>,
}

impl CheckedContainer {
    pub fn new(passthrough: &Passthrough) -> Self {
        let config = passthrough.config;
        let privilege = if config.is_unprivileged() { "unprivileged" } else { "privileged" };
        let gpus = count(passthrough.gpu_mounts().map(|(_, minor)| minor).unique().count(), "GPU");
        let line = config.gpu_line_in_snapshot().filter(|_| !passthrough.wants_gpu());
        let note = line.map_or(String::new(), |it| format!(" (line {it} belongs to a snapshot)"));
        Self {
            config: paths::text(&config.path),
            summary: format!("{}, {privilege}, {gpus}{note}", config.manager()),
            diff: None,
            backup: None,
            database_owner: config.instance.is_some().then(|| config.manager()),
        }
    }
}

/// Adds the overview of the containers. `shows_diff` is true with `--fix` or `--write`.
pub fn describe(host: &Host, checked: &[CheckedContainer], shows_diff: bool, report: &mut Report) {
    super::host::describe_driver(host, &report.findings.clone(), report);
    let summary = match checked {
        [only] => format!("{}: {}", only.config, only.summary),
        _ => count(checked.len(), "container"),
    };
    report.set_layer(Layer::Container, summary);
    if checked.len() > 1 {
        let rows = checked.iter().map(|it| vec![it.config.clone(), it.summary.clone()]);
        report.add_table(Table::new(&["Configuration", "Found"], rows));
    }
    if shows_diff {
        let notices = checked.iter().filter_map(|it| it.database_owner).unique().map(|owner| {
            format!(
                "{owner} keeps its settings in a database, which --fix and --write leave alone. \
                 Each fix gives the commands to run instead."
            )
        });
        let texts = notices.chain(checked.iter().filter_map(|it| it.diff.clone()));
        let texts = texts.pad_using(1, |_| "Nothing to change.".into());
        report.sections.extend(texts.map(ReportSection::Text));
    }
    add_restart_notices(report);
    report.add_fact("containers", checked);
}

/// Repeats each `lxc-restart-needed` note as text, since notes are hidden by default.
fn add_restart_notices(report: &mut Report) {
    for finding in report.findings.iter().filter(|it| it.code == Code::LxcRestartNeeded) {
        let commands = finding.fixes.iter().flat_map(|fix| &fix.commands);
        let commands = commands.map(|command| format!("\n  {command}")).join("");
        let message = printable(&finding.message);
        let text = format!("stackcheck {message}.\nNow stop and start the container.{commands}");
        report.sections.push(ReportSection::Text(text));
    }
}
