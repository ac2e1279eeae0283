//! `lxc-gpu-on-other-node`: the container has a GPU outside the NUMA node of `--numa-node`.

use itertools::Itertools;

use super::Passthrough;
use crate::checks::host::shared::with_cards;
use crate::checks::{Code, Finding};
use crate::machine::host::{DeviceNumbers, Devices};
use crate::machine::lxc::DeviceRule;
use crate::text::count;

pub fn check(passthrough: &Passthrough) -> Option<Finding> {
    let (node, filter) = (passthrough.numa_node?, &passthrough.filter);
    let is_allowed = |minor| filter.allows(DeviceNumbers { major: Devices::GPU_MAJOR, minor });
    // With a rule alone, root in the container can make the node, and libcuda does.
    let is_open = filter.allows_by_default() && !passthrough.config.is_unprivileged();
    let is_passed = |minor: u32| {
        passthrough.gpu_mounts().any(|(_, mounted)| mounted == minor)
            || ((is_open || filter.requires_allow_rule()) && is_allowed(minor))
    };
    let cards = passthrough.host.pci.bound().filter(|card| passthrough.is_on_other_numa_node(card));
    let cards = cards.filter(|card| card.minor.is_some_and(is_passed)).collect_vec();
    let minors = cards.iter().filter_map(|card| card.minor).collect_vec();
    if minors.is_empty() {
        return None;
    }
    let rules =
        passthrough.rules_allowing(Devices::GPU_MAJOR).filter(|_| filter.requires_allow_rule());
    let wildcards = rules.filter(|it| it.rule.minor.is_none()).map(|it| it.entry).collect_vec();
    let entries = [passthrough.gpu_entries(&minors), wildcards.clone()].concat();
    let message =
        format!("the container has {} outside NUMA node {node}", count(minors.len(), "GPU"));
    let error =
        passthrough.locate(Finding::error(Code::LxcGpuOnOtherNode, message), "at", &entries);
    let finding = passthrough.remove_gpus(with_cards(error, "outside", cards), &entries);

    // A wildcard rule gives way to one rule for each node that stays.
    let has_own_wildcard = wildcards.iter().any(|entry| passthrough.config.is_in_main_file(entry));
    let wanted = passthrough.wanted_nodes().into_iter().map(|(_, numbers)| numbers);
    let kept = wanted.filter(|it| has_own_wildcard && it.major == Devices::GPU_MAJOR);
    let add_rule = |verb, minor| {
        passthrough.add_rule(verb, &DeviceRule::character(Devices::GPU_MAJOR, Some(minor)))
    };
    let allow = kept.map(|it| it.minor).sorted().map(|minor| add_rule("allow", minor));
    let still_allowed = minors.into_iter().filter(|&minor| is_open && is_allowed(minor));
    Some(finding.config_edits(allow.chain(still_allowed.map(|minor| add_rule("deny", minor)))))
}
