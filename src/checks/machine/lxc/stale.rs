//! Rules that were written for a major which NVIDIA's driver has since left.
//!
//! A rule does not say what it was for. It is taken for NVIDIA's if its major is one that the kernel
//! hands out afresh at each boot, and no other device that the container mounts accounts for it.

use itertools::Itertools;

use super::passthrough::{Defect, Passthrough};
use crate::checks::{Code, Finding, Fix};
use crate::machine::lxc::{Power, RuleEntry};
use crate::text::list;

pub(super) fn rules<'a>(passthrough: &'a Passthrough) -> Vec<&'a RuleEntry<'a>> {
    // Until nvidia_uvm is loaded, any free major may become its own.
    if passthrough.host.devices.majors.uvm().is_none() || !passthrough.filter.is_closed() {
        return Vec::new();
    }
    let is_stale = |it: &&RuleEntry| {
        let is_like_nvidias =
            it.rule.is_character() && it.rule.minor.is_none_or(|minor| minor <= 2);
        let is_unclaimed =
            |major| dynamic_majors().contains(&major) && !is_claimed(passthrough, major);
        it.allow && is_like_nvidias && it.rule.major.is_some_and(is_unclaimed)
    };
    passthrough.rules.iter().filter(is_stale).collect()
}

/// Whether an unknown hook may bring in another device, or one that the container mounts has no
/// rule and may have lost it the same way.
pub(super) fn may_be_anothers(passthrough: &Passthrough) -> bool {
    let has_rule =
        |major| passthrough.rules.iter().any(|it| it.allow && it.rule.major == Some(major));
    !passthrough.config.unknown_hooks.is_empty()
        || dynamic_majors().any(|major| is_mounted(passthrough, major) && !has_rule(major))
}

/// Removes the rules, unless it is unclear whose they were.
pub(super) fn remove(passthrough: &Passthrough, finding: Finding, stale: &[&RuleEntry]) -> Defect {
    if !stale.is_empty() && may_be_anothers(passthrough) {
        let advice = "correct or remove the stale rules by hand: one may be another device's";
        return finding.fix(Fix::advice(advice)).into();
    }
    passthrough.remove(finding, &stale.iter().map(|it| it.entry).collect_vec())
}

fn dynamic_majors() -> impl Iterator<Item = u32> {
    (234..=254).chain(384..=511)
}

fn is_claimed(passthrough: &Passthrough, major: u32) -> bool {
    let Some(owner) = passthrough.host.devices.majors.owner(major) else { return false };
    // LXC's own files allow the clock without mounting it.
    owner.starts_with("nvidia") || owner == "rtc" || is_mounted(passthrough, major)
}

/// Whether the container mounts a device of this major, other than NVIDIA's.
fn is_mounted(passthrough: &Passthrough, major: u32) -> bool {
    let owner = passthrough.host.devices.majors.owner(major);
    let Some(owner) = owner.filter(|owner| !owner.starts_with("nvidia")) else { return false };
    // Where the host's nodes cannot be seen, `/dev/hidraw0` is known for `hidraw`'s by its name.
    let is_owners = |path: &str| {
        let steps =
            path.split('/').skip(2).map(|it| it.trim_end_matches(|c: char| c.is_ascii_digit()));
        steps.filter(|it| !it.is_empty()).any(|it| it.starts_with(owner) || owner.starts_with(it))
    };
    passthrough.config.mounted_majors.contains(&major)
        || passthrough.mounts.iter().any(|mount| is_owners(&mount.source))
}

fn owner<'a>(passthrough: &'a Passthrough, rule: &RuleEntry) -> Option<&'a str> {
    passthrough.host.devices.majors.owner(rule.rule.major?)
}

pub(super) fn owner_line(passthrough: &Passthrough, rule: &RuleEntry) -> String {
    let major = rule.rule.major.unwrap_or_default();
    match owner(passthrough, rule) {
        Some(owner) => format!("{major} now belongs to {owner}, whose devices the rule opens"),
        None => format!("{major} now belongs to no driver"),
    }
}

/// For stale rules that block nothing. One that opens nothing either is left in the file, since
/// people list spare majors on purpose.
pub(super) fn check(passthrough: &Passthrough, stale: &[&RuleEntry]) -> Vec<Defect> {
    let (open, idle): (Vec<&RuleEntry>, Vec<_>) =
        stale.iter().partition(|it| owner(passthrough, it).is_some());
    let describe = |finding: Finding, rules: &[&RuleEntry]| {
        let entries = rules.iter().map(|it| it.entry).collect_vec();
        let finding = passthrough.point(finding.likely(), "at", &entries);
        finding.details("why", rules.iter().map(|it| owner_line(passthrough, it)).unique())
    };
    let mut faults = Vec::new();
    if !open.is_empty() {
        let owners = list(open.iter().filter_map(|it| owner(passthrough, it)).unique());
        let message = format!("a stale rule lets the container open the devices of {owners}");
        let finding = describe(Finding::warning(Code::LxcStaleRule, message), &open);
        let finding = passthrough.unless_a_hook(Power::AddDevices, finding);
        faults.push(remove(passthrough, finding, &open));
    }
    if !idle.is_empty() {
        let note = Finding::note(Code::LxcStaleRule, "a rule allows a major that no driver has");
        faults.push(describe(note, &idle).into());
    }
    faults
}
