//! Lines that Proxmox or LXC would not read as their author meant.

use itertools::Itertools;

use super::evidence::ContainerEvidence;
use super::passthrough::{Defect, Passthrough};
use crate::checks::{Code, Finding, Severity};
use crate::machine::host::Devices;
use crate::machine::lxc::{Edit, Entry, Flaw, Mount, Reading, Rule};
use crate::text::{count, some};

struct Flawed<'a> {
    entry: &'a Entry,
    flaw: Flaw,
    /// The value that was meant, where that is clear.
    value: Option<String>,
}

pub(super) fn check(passthrough: &Passthrough) -> Vec<Defect> {
    let flawed = flawed_entries(passthrough).into_iter();
    let (grave, mild): (Vec<_>, Vec<_>) =
        flawed.partition(|it| it.flaw.stops_start() || concerns_gpus(passthrough, it.entry));
    let mut faults = Vec::new();
    if !grave.is_empty() {
        let edits = grave.iter().filter(|it| passthrough.config.owns(it.entry)).filter_map(repair);
        let finding = describe(passthrough, Severity::Error, &grave);
        faults.push(Defect { finding, edits: edits.collect() });
    }
    if !mild.is_empty() {
        faults.push(describe(passthrough, Severity::Note, &mild).into());
    }
    // A loop breaks every include that is still open. The first says it all.
    faults.extend(passthrough.config.broken_includes.first().map(|(entry, reason)| {
        let message =
            format!("LXC cannot include {}, so the container does not start", entry.line.value);
        let finding = Finding::error(Code::LxcSyntax, message)
            .detail("why", reason)
            .evidence(ContainerEvidence::Start { stops_start: true });
        passthrough.point(finding, "at", &[entry]).fix(passthrough.by_hand(entry)).into()
    }));
    faults
}

fn flawed_entries<'a>(passthrough: &Passthrough<'a>) -> Vec<Flawed<'a>> {
    let config = passthrough.config;
    let misspelled = config.rule_entries(passthrough.version).filter_map(|(entry, allow)| {
        let flaw = config.rule_flaw(&entry.line.value, allow, passthrough.version)?;
        let value = Rule::parse(&entry.line.value).map(|rule| rule.to_string());
        Some(Flawed { entry, flaw, value })
    });
    let unreadable = config.entries.iter().filter_map(|entry| {
        Some(Flawed {
            entry,
            flaw: config.line_flaw(entry, passthrough.version)?,
            value: Some(entry.line.value.clone()),
        })
    });
    let place = |flawed: &Flawed<'a>| (&flawed.entry.file, flawed.entry.line.number);
    let all = unloadable(passthrough)
        .into_iter()
        .chain(misspelled)
        .chain(flawed_mounts(passthrough))
        .chain(unreadable);
    all.unique_by(place).sorted_by_key(place).collect()
}

fn unloadable<'a>(passthrough: &Passthrough<'a>) -> Vec<Flawed<'a>> {
    let filter =
        passthrough.config.filter(passthrough.version, passthrough.host, Reading::AsWritten);
    let rules = passthrough.rules.iter().filter(|it| Some(&it.rule) == filter.unloadable_rule());
    let flaw = Flaw::Refused("the kernel rejects the filter that it makes; write a bare `a`");
    rules.map(|it| Flawed { entry: it.entry, flaw, value: Some("a".into()) }).collect()
}

/// Only those that stop CUDA or the container.
fn flawed_mounts<'a>(passthrough: &Passthrough<'a>) -> Vec<Flawed<'a>> {
    let mounts = &passthrough.mounts;
    let autodev = passthrough.config.values("lxc.autodev");
    let keeps_dev = autodev.last().is_some_and(|entry| entry.line.value == "0");
    let of_mount = |mount: &Mount<'a>| {
        let is_in_folder =
            mounts.iter().any(|it| it.source != mount.source && it.provides(&mount.source));
        let flaw = mount.flaw(keeps_dev || is_in_folder)?;
        let ends = [&mount.source, &format!("/{}", mount.target)];
        let matters = flaw.stops_start() || ends.iter().any(|path| Devices::cuda_opens(path));
        matters.then(|| Flawed { entry: mount.entry, flaw, value: Some(mount.corrected()) })
    };
    mounts.iter().filter(|mount| mount.is_nvidia()).filter_map(of_mount).collect()
}

fn concerns_gpus(passthrough: &Passthrough, entry: &Entry) -> bool {
    let (key, value) = (entry.line.key.as_str(), &entry.line.value);
    let majors = &passthrough.host.devices.majors;
    let is_nvidias =
        |major| major == Devices::GPU_MAJOR || majors.dynamic().any(|it| it.0 == major);
    let rule = Rule::parse(value).filter(|_| key.contains(".devices."));
    let is_passthrough = key.starts_with("lxc.") || key.starts_with("dev");
    let matters = (is_passthrough && value.contains("/dev/nvidia") && !is_for_spare_node(value))
        || ["unprivileged", "lxc.idmap", "lxc.include"].contains(&key)
        || rule.is_some_and(|rule| rule.major.is_none_or(is_nvidias));
    matters && passthrough.wants_gpu()
}

/// Whether it is a rule by path for a node that CUDA does without.
fn is_for_spare_node(value: &str) -> bool {
    let words = value.split_whitespace().collect_vec();
    matches!(words[..], [path, _] if path.starts_with('/') && !Devices::cuda_opens(path))
}

fn repair(Flawed { entry, value, .. }: &Flawed) -> Option<Edit> {
    // Bytes that are not UTF-8 would not survive being written from text.
    let value = value.clone().filter(|value| !value.contains(char::REPLACEMENT_CHARACTER))?;
    Some(Edit::Replace { line: entry.line.number, key: entry.line.key.clone(), value })
}

fn describe(passthrough: &Passthrough, severity: Severity, flawed: &[Flawed]) -> Finding {
    let refused = flawed.iter().find(|it| it.flaw.stops_start());
    let first = refused.unwrap_or(&flawed[0]);
    let line = first.entry.place();
    let message = match first.flaw {
        Flaw::Refused(why) => format!("LXC refuses {line}: {why}"),
        Flaw::Ineffective(why) => format!("{line} does not work: {why}"),
        Flaw::Ignored(why) => {
            format!("{} ignores {line}: {why}", passthrough.config.dialect.name())
        }
    };
    let entries =
        [first].into_iter().chain(flawed).map(|it| it.entry).unique_by(|it| &raw const **it);
    let all = (flawed.len() > 1)
        .then(|| format!("{} are not read as meant", count(flawed.len(), "line")));
    let finding = Finding::new(severity, Code::LxcSyntax, message).details("in all", all);
    let finding = passthrough.point(finding, "at", &entries.collect_vec());
    let finding = finding.fix(passthrough.by_hand(first.entry));
    if refused.is_some() {
        return finding.evidence(ContainerEvidence::Start { stops_start: true });
    }
    let blocked = blocked_as_written(passthrough);
    let effect =
        (!blocked.is_empty()).then(|| format!("the rules now block {}", some(&blocked, 4)));
    finding
        .details("so", effect)
        .evidence(ContainerEvidence::AsWritten { blocked_as_written: &blocked })
}

/// The other checks judge the rules as they were meant.
fn blocked_as_written(passthrough: &Passthrough) -> Vec<String> {
    let filter =
        passthrough.config.filter(passthrough.version, passthrough.host, Reading::AsWritten);
    let wanted = passthrough.wanted_devices().into_iter().filter(|_| passthrough.wants_gpu());
    wanted.filter(|(_, numbers)| !filter.allows(*numbers)).map(|(path, _)| path).collect()
}
