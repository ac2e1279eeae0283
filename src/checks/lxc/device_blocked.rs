//! `lxc-device-blocked`: the container's device rules block a node that it needs or mounts.

use std::collections::BTreeMap;

use itertools::{Itertools, chain};
use serde::Serialize;

use super::passthrough::WantedNode;
use super::{Passthrough, major_hard_coded, stale_rule};
use crate::checks::{Code, Finding, Severity};
use crate::machine::host::{CgroupVersion, DeviceNumbers, Devices};
use crate::machine::lxc::{ConfigEntry, DeviceRule, HookEffect, RuleEntry};
use crate::text::{list, list_first};

#[derive(Serialize)]
struct Evidence {
    blocked: BTreeMap<String, DeviceNumbers>,
    stale_majors: Vec<u32>,
    rules: Vec<String>,
}

pub fn check(passthrough: &Passthrough) -> Option<Finding> {
    let blocked = passthrough.blocked_nodes(&passthrough.filter);
    let (path, numbers) = blocked.first()?;
    let gpus =
        |nodes: &[WantedNode]| nodes.iter().filter_map(|it| Devices::gpu_minor(&it.0)).count();
    let stops_cuda = [Devices::UVM, Devices::CONTROL].contains(&path.as_str())
        || (gpus(&blocked) > 0 && gpus(&blocked) == gpus(&passthrough.wanted_nodes()));
    let severity = if stops_cuda { Severity::Error } else { Severity::Warning };
    let message = format!("the device rules block {path}, which has major {}", numbers.major);

    let stale =
        if passthrough.blocks_dynamic_major() { stale_rule::find(passthrough) } else { vec![] };
    let ignored = ignored_rules(passthrough, &blocked);
    let needed = needed_rules(passthrough, &blocked, &ignored, &stale);
    let (cgroups, prefix) = (passthrough.cgroups, passthrough.cgroups.lxc_prefix());
    let why_ignored = format!("the host has cgroup {cgroups}, and reads only {prefix}");
    let others = blocked[1..].iter().map(|(path, _)| path);
    let is_uvm = path == Devices::UVM;
    let is_only_uvm = is_uvm && blocked.iter().all(|(_, it)| it.major != Devices::GPU_MAJOR);
    let entries = entries_to_blame(passthrough, &blocked, &ignored, &stale);
    let finding = passthrough
        .locate(Finding::new(severity, Code::LxcDeviceBlocked, message), "at", &entries)
        .details("why", (!ignored.is_empty()).then_some(why_ignored))
        .details("why", stale_rule::describe_owners(passthrough, &stale))
        .detail("host", describe_majors(passthrough))
        .details("also", (blocked.len() > 1).then(|| format!("{} blocked", list_first(others, 4))))
        .details("needs", needed.iter().map(DeviceRule::to_string))
        .details("so", is_uvm.then(|| "cuInit returns 999, though nvidia-smi may work".into()))
        .evidence(Evidence {
            blocked: blocked.iter().cloned().collect(),
            stale_majors: stale.iter().filter_map(|entry| entry.rule.major).unique().collect(),
            rules: needed.iter().map(DeviceRule::to_string).collect(),
        })
        .fixes(major_hard_coded::permanent_fix(passthrough).filter(|_| is_only_uvm));
    let finding = passthrough.likely_if_a_hook_can(HookEffect::AddDevices, finding);
    let allow = needed.iter().map(|rule| passthrough.add_rule("allow", rule));
    Some(stale_rule::remove(passthrough, finding, &stale).config_edits(allow))
}

/// Returns the rules that would allow a blocked node, but are for the other version of cgroups.
fn ignored_rules<'a>(passthrough: &Passthrough<'a>, blocked: &[WantedNode]) -> Vec<RuleEntry<'a>> {
    let other = if passthrough.cgroups == CgroupVersion::V1 {
        CgroupVersion::V2
    } else {
        CgroupVersion::V1
    };
    let rules = passthrough.config.rules(other).into_iter();
    let allowing = rules.filter(|it| it.allow && it.rule.major.is_some());
    allowing.filter(|it| blocked.iter().any(|(_, numbers)| it.rule.covers(*numbers))).collect()
}

/// Returns the lines that best explain the block or, failing those, the mount of the blocked node.
fn entries_to_blame<'a>(
    passthrough: &Passthrough<'a>,
    blocked: &[WantedNode],
    ignored: &[RuleEntry<'a>],
    stale: &[&RuleEntry<'a>],
) -> Vec<&'a ConfigEntry> {
    let denials =
        blocked.iter().flat_map(|it| passthrough.filter.matching_deny_rules(it.1)).collect_vec();
    let denials = passthrough.rules.iter().filter(|it| !it.allow && denials.contains(&&it.rule));
    let mut entries =
        chain!(stale.iter().copied(), denials, ignored).map(|it| it.entry).collect_vec();
    if entries.is_empty() {
        entries.extend(passthrough.find_mount(&blocked[0].0).map(|mount| mount.entry));
    }
    entries
}

fn needed_rules(
    passthrough: &Passthrough,
    blocked: &[WantedNode],
    ignored: &[RuleEntry],
    stale: &[&RuleEntry],
) -> Vec<DeviceRule> {
    let rules_for = |device: DeviceNumbers| {
        let meant = ignored.iter().map(|it| &it.rule).find(|rule| rule.covers(device));
        let meant = meant.filter(|_| passthrough.numa_node.is_none());
        // The rule for a GPU names its minor, so that no other GPU is given away.
        let minor = (device.major == Devices::GPU_MAJOR).then_some(device.minor);
        let allowance =
            meant.cloned().unwrap_or_else(|| DeviceRule::character(device.major, minor));
        // Only the same rule cancels a denial.
        let denials = passthrough.filter.matching_deny_rules(device).cloned().collect_vec();
        if denials.is_empty() { vec![allowance] } else { denials }
    };
    let mut rules = blocked.iter().flat_map(|it| rules_for(it.1)).unique().collect_vec();

    // More stale majors than blocked ones means that the rest were for NVIDIA's other drivers.
    let moved = rules.iter().filter(|rule| rule.major != Some(Devices::GPU_MAJOR)).count();
    let has_more = stale.iter().map(|it| it.rule.major).unique().count() > moved;
    if has_more && !stale_rule::may_be_for_another_device(passthrough) {
        let names = ["nvidia-caps", "nvidia-caps-imex-channels"];
        let majors = names.iter().filter_map(|name| passthrough.host.devices.majors.by_name(name));
        let is_denied =
            |&major: &u32| !passthrough.filter.allows(DeviceNumbers { major, minor: 0 });
        rules.extend(majors.filter(is_denied).map(|major| DeviceRule::character(major, None)));
    }
    rules.into_iter().unique().collect()
}

fn describe_majors(passthrough: &Passthrough) -> String {
    let dynamic = passthrough.host.devices.majors.dynamic();
    let majors = chain!([(Devices::GPU_MAJOR, "the GPUs")], dynamic);
    format!("has {}", list(majors.map(|(major, name)| format!("{major} for {name}"))))
}
