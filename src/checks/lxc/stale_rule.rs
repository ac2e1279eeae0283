//! `lxc-stale-rule`: a rule was written for a major that NVIDIA's driver has since left.
//!
//! A rule does not say what it was for. It is taken to be NVIDIA's if the kernel assigns its major
//! again at each boot, and no other device that the container mounts accounts for it.

use itertools::Itertools;

use super::Passthrough;
use crate::checks::{Code, Finding, Findings, Fix};
use crate::machine::lxc::{HookEffect, RuleEntry};
use crate::text::list;

/// Reports the stale rules that explain no blocked node.
pub fn check(passthrough: &Passthrough) -> Findings {
    let mut findings = Findings::default();
    if passthrough.blocks_dynamic_major() {
        return findings;
    }
    let (owned, unowned): (Vec<_>, Vec<_>) =
        find(passthrough).into_iter().partition(|it| owner(passthrough, it).is_some());
    let describe = |finding: Finding, rules: &[&RuleEntry]| {
        let entries = rules.iter().map(|it| it.entry).collect_vec();
        let finding = passthrough.locate(finding.likely(), "at", &entries);
        finding.details("why", describe_owners(passthrough, rules))
    };
    if !owned.is_empty() {
        let owners = list(owned.iter().filter_map(|it| owner(passthrough, it)).unique());
        let message = format!("a stale rule lets the container open the devices of {owners}");
        let finding = describe(Finding::warning(Code::LxcStaleRule, message), &owned);
        let finding = passthrough.likely_if_a_hook_can(HookEffect::AddDevices, finding);
        findings.add(remove(passthrough, finding, &owned));
    }
    // A rule that opens nothing is left in the file, since people list spare majors on purpose.
    if !unowned.is_empty() {
        let note = Finding::note(Code::LxcStaleRule, "a rule allows a major that no driver has");
        findings.add(describe(note, &unowned));
    }
    findings
}

pub(super) fn find<'a>(passthrough: &'a Passthrough) -> Vec<&'a RuleEntry<'a>> {
    // Until nvidia_uvm is loaded, any free major may become its own.
    if passthrough.host.devices.majors.uvm().is_none() || !passthrough.filter.requires_allow_rule()
    {
        return Vec::new();
    }
    let is_unclaimed = |major| dynamic_majors().contains(&major) && !is_claimed(passthrough, major);
    let is_stale = |RuleEntry { allow, rule, .. }: &&RuleEntry| {
        let looks_like_nvidia = rule.is_character() && rule.minor.is_none_or(|minor| minor <= 2);
        *allow && looks_like_nvidia && rule.major.is_some_and(is_unclaimed)
    };
    passthrough.rules.iter().filter(is_stale).collect()
}

/// Returns whether a stale rule may not be NVIDIA's: an unknown hook may bring in another device,
/// or a mounted device has no rule and may have lost it in the same way.
pub(super) fn may_be_for_another_device(passthrough: &Passthrough) -> bool {
    let has_rule = |major| passthrough.rules_allowing(major).next().is_some();
    !passthrough.config.unknown_hooks.is_empty()
        || dynamic_majors().any(|major| is_mounted(passthrough, major) && !has_rule(major))
}

/// Adds the edits that remove stale rules, unless it is unclear which device they were for.
pub(super) fn remove(passthrough: &Passthrough, finding: Finding, stale: &[&RuleEntry]) -> Finding {
    if !stale.is_empty() && may_be_for_another_device(passthrough) {
        let advice = "correct or remove the stale rules by hand: one may be another device's";
        return finding.fix(Fix::advice(advice));
    }
    passthrough.remove_entries(finding, &stale.iter().map(|it| it.entry).collect_vec())
}

pub(super) fn describe_owners(passthrough: &Passthrough, stale: &[&RuleEntry]) -> Vec<String> {
    let describe = |major| match passthrough.host.devices.majors.driver_name(major) {
        Some(owner) => format!("{major} now belongs to {owner}, whose devices the rule opens"),
        None => format!("{major} now belongs to no driver"),
    };
    stale.iter().filter_map(|it| it.rule.major).unique().map(describe).collect()
}

/// Returns the majors that Linux assigns to character devices on demand.
fn dynamic_majors() -> impl Iterator<Item = u32> {
    (234..=254).chain(384..=511)
}

fn is_claimed(passthrough: &Passthrough, major: u32) -> bool {
    let Some(owner) = passthrough.host.devices.majors.driver_name(major) else { return false };
    // LXC's own files allow the clock without mounting it.
    owner.starts_with("nvidia") || owner == "rtc" || is_mounted(passthrough, major)
}

/// Returns whether the container mounts a device of this major, other than NVIDIA's.
fn is_mounted(passthrough: &Passthrough, major: u32) -> bool {
    let owner = passthrough.host.devices.majors.driver_name(major);
    let Some(owner) = owner.filter(|owner| !owner.starts_with("nvidia")) else { return false };
    // If the host's nodes cannot be seen, the name `/dev/hidraw0` shows that `hidraw` owns it.
    let is_named_for_owner = |path: &str| {
        let names =
            path.split('/').skip(2).map(|it| it.trim_end_matches(|c: char| c.is_ascii_digit()));
        names.filter(|it| !it.is_empty()).any(|it| it.starts_with(owner) || owner.starts_with(it))
    };
    passthrough.config.mounted_majors.contains(&major)
        || passthrough.mounts.iter().any(|mount| is_named_for_owner(&mount.source))
}

fn owner<'a>(passthrough: &'a Passthrough, rule: &RuleEntry) -> Option<&'a str> {
    passthrough.host.devices.majors.driver_name(rule.rule.major?)
}
