//! `device-node-missing`, `device-node-stale`: the container mounts a node that the host lacks, or
//! has with the wrong numbers.

use itertools::Itertools;

use super::fixes::then_restart;
use super::{Passthrough, Start};
use crate::checks::host::fixes::make_node;
use crate::checks::{Code, Finding, Severity};
use crate::machine::host::Devices;
use crate::machine::lxc::{DeviceMount, HookEffect};

pub fn check(passthrough: &Passthrough) -> Option<Finding> {
    let devices = &passthrough.host.devices;
    devices.nodes.as_ref()?;
    let is_unusable = |mount: &&DeviceMount| {
        let Some(expected) = devices.majors.expected_numbers(&mount.source) else { return false };
        let is_needed = Devices::is_required_by_cuda(&mount.source);
        match devices.node(&mount.source) {
            _ if mount.has_explicit_numbers() || !passthrough.keeps_node(&mount.source) => false,
            Some(node) => is_needed && node.numbers.is_some_and(|found| found != expected),
            None => is_needed || !mount.optional,
        }
    };
    let mounts = passthrough.mounts.iter().filter(is_unusable).collect_vec();
    let path = &mounts.first()?.source;
    let (code, state) = match devices.node(path) {
        Some(_) => (Code::DeviceNodeStale, "has the wrong numbers"),
        None => (Code::DeviceNodeMissing, "does not exist"),
    };
    let entries = mounts.iter().map(|it| it.entry).unique_by(|it| &raw const **it).collect_vec();
    let stops_start = mounts.iter().any(|it| !it.optional && devices.node(&it.source).is_none());
    let steps = mounts.iter().map(|mount| make_node(passthrough.host, &mount.source)).dedup();
    let summary = "make the nodes now, and at each boot before containers start";
    let fix = then_restart(passthrough.config, summary, steps);
    Some(unless_a_hook_runs_first(passthrough, &mounts, |severity| {
        let finding = Finding::new(severity, code, format!("on the host, {path} {state}"));
        passthrough.locate(finding, "mount", &entries).evidence(Start { stops_start }).fix(fix)
    }))
}

/// Builds a finding about something that the host lacks and `mounts` need. An unknown hook could
/// supply it, but only if the hook runs before all of those mounts.
pub(super) fn unless_a_hook_runs_first(
    passthrough: &Passthrough,
    mounts: &[&DeviceMount],
    build: impl FnOnce(Severity) -> Finding,
) -> Finding {
    if mounts.iter().any(|mount| mount.precedes_hooks()) {
        return build(Severity::Error);
    }
    let severity = passthrough.missing_node_severity(HookEffect::PrepareHost);
    passthrough.likely_if_a_hook_can(HookEffect::PrepareHost, build(severity))
}
