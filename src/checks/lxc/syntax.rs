//! `lxc-syntax`: Proxmox or LXC would not read a line as its author meant it.

use itertools::{Itertools, chain};
use serde::Serialize;

use super::fixes::replace_value;
use super::{Passthrough, Start};
use crate::checks::{Code, Finding, Severity};
use crate::machine::host::Devices;
use crate::machine::lxc::{
    ConfigEdit, ConfigEntry, DeviceMount, DeviceRule, Interpretation, LineError,
};
use crate::text::{count, list_first};

struct BadLine<'a> {
    entry: &'a ConfigEntry,
    flaw: LineError,
    /// The value that was meant, if that is clear.
    corrected: Option<String>,
}

#[derive(Serialize)]
struct Evidence<'a> {
    blocked_as_written: Vec<&'a String>,
}

/// Returns an error for the lines that stop the container or affect its GPUs, and a note for the
/// other lines.
pub fn check(passthrough: &Passthrough) -> Vec<Option<Finding>> {
    let is_serious = |it: &BadLine| it.flaw.prevents_start() || affects_gpus(passthrough, it.entry);
    let (serious, minor): (Vec<_>, Vec<_>) =
        bad_lines(passthrough).into_iter().partition(is_serious);
    let edits = serious
        .iter()
        .filter(|it| passthrough.config.is_in_main_file(it.entry))
        .filter_map(correction);
    let error = describe(passthrough, Severity::Error, &serious).map(|it| it.config_edits(edits));
    vec![error, describe(passthrough, Severity::Note, &minor)]
}

fn bad_lines<'a>(passthrough: &Passthrough<'a>) -> Vec<BadLine<'a>> {
    let Passthrough { config, host, cgroups, .. } = *passthrough;
    let filter = config.filter(cgroups, host, Interpretation::AsWritten);
    let rejected = passthrough.rules.iter().filter(|it| Some(&it.rule) == filter.unloadable_rule());
    let flaw = LineError::Refused("the kernel rejects the filter that it makes; write a bare `a`");
    let rejected =
        rejected.map(|it| BadLine { entry: it.entry, flaw, corrected: Some("a".into()) });
    let misspelt = config.rule_entries(cgroups).filter_map(|(entry, allow)| {
        let flaw = config.rule_error(&entry.line.value, allow, cgroups)?;
        let corrected = DeviceRule::parse(&entry.line.value).map(|rule| rule.to_string());
        Some(BadLine { entry, flaw, corrected })
    });
    let mounts = passthrough.mounts.iter().filter_map(|mount| bad_mount(passthrough, mount));
    let unreadable = config.entries.iter().filter_map(|entry| {
        let flaw = config.line_error(entry, cgroups)?;
        Some(BadLine { entry, flaw, corrected: Some(entry.line.value.clone()) })
    });
    let position = |bad: &BadLine<'a>| (&bad.entry.file, bad.entry.line.number);
    chain!(rejected, misspelt, mounts, unreadable)
        .unique_by(position)
        .sorted_by_key(position)
        .collect()
}

/// Reports the mount of an NVIDIA node only if its mistake stops CUDA or the container.
fn bad_mount<'a>(passthrough: &Passthrough<'a>, mount: &DeviceMount<'a>) -> Option<BadLine<'a>> {
    let autodev = passthrough.config.active_entries("lxc.autodev");
    let keeps_dev = autodev.last().is_some_and(|entry| entry.line.value == "0");
    let mut others = passthrough.mounts.iter().filter(|other| other.source != mount.source);
    let is_in_mounted_folder = others.any(|other| other.provides(&mount.source));
    let flaw = mount.error(keeps_dev || is_in_mounted_folder).filter(|_| mount.is_nvidia())?;
    let ends = [&mount.source, &format!("/{}", mount.target)];
    let is_serious =
        flaw.prevents_start() || ends.iter().any(|path| Devices::is_required_by_cuda(path));
    is_serious.then(|| BadLine {
        entry: mount.entry,
        flaw,
        corrected: Some(mount.corrected_value()),
    })
}

fn affects_gpus(passthrough: &Passthrough, entry: &ConfigEntry) -> bool {
    let (key, value) = (entry.line.key.as_str(), &entry.line.value);
    let majors = &passthrough.host.devices.majors;
    let is_nvidia = |major| major == Devices::GPU_MAJOR || majors.dynamic().any(|it| it.0 == major);
    let rule = DeviceRule::parse(value).filter(|_| key.contains(".devices."));
    let is_passthrough = key.starts_with("lxc.") || key.starts_with("dev");
    let is_relevant =
        (is_passthrough && value.contains("/dev/nvidia") && !is_for_optional_node(value))
            || ["unprivileged", "lxc.idmap", "lxc.include"].contains(&key)
            || rule.is_some_and(|rule| rule.major.is_none_or(is_nvidia));
    is_relevant && passthrough.wants_gpu()
}

/// Returns whether `value` is a rule by path, for a node that CUDA does not need.
fn is_for_optional_node(value: &str) -> bool {
    let words = value.split_whitespace().collect_vec();
    matches!(words[..], [path, _] if path.starts_with('/') && !Devices::is_required_by_cuda(path))
}

fn correction(BadLine { entry, corrected, .. }: &BadLine) -> Option<ConfigEdit> {
    // Bytes that are not UTF-8 would not survive being written from text.
    let value = corrected.clone().filter(|value| !value.contains(char::REPLACEMENT_CHARACTER))?;
    Some(replace_value(entry, value))
}

fn describe(passthrough: &Passthrough, severity: Severity, lines: &[BadLine]) -> Option<Finding> {
    let Passthrough { config, host, cgroups, .. } = *passthrough;
    let first = lines.iter().find(|it| it.flaw.prevents_start()).or(lines.first())?;
    let line = first.entry.line_label();
    let message = match first.flaw {
        LineError::Refused(why) => format!("LXC refuses {line}: {why}"),
        LineError::Ineffective(why) => format!("{line} does not work: {why}"),
        LineError::Ignored(why) => format!("{} ignores {line}: {why}", config.dialect.name()),
    };
    let entries = chain!([first], lines).map(|it| it.entry).unique_by(|it| &raw const **it);
    let total = format!("{} are not read as meant", count(lines.len(), "line"));
    let finding = Finding::new(severity, Code::LxcSyntax, message)
        .details("in all", (lines.len() > 1).then_some(total))
        .fix(passthrough.edit_by_hand(first.entry));
    let finding = passthrough.locate(finding, "at", &entries.collect_vec());
    if first.flaw.prevents_start() {
        return Some(finding.evidence(Start { stops_start: true }));
    }
    // The other checks take the rules as they were meant.
    let blocked =
        passthrough.blocked_nodes(&config.filter(cgroups, host, Interpretation::AsWritten));
    let paths =
        blocked.iter().map(|(path, _)| path).filter(|_| passthrough.wants_gpu()).collect_vec();
    let effect =
        (!paths.is_empty()).then(|| format!("the rules now block {}", list_first(&paths, 4)));
    Some(finding.details("so", effect).evidence(Evidence { blocked_as_written: paths }))
}
