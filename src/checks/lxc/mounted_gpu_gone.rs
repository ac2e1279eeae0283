//! `lxc-gpu-gone`: the container mounts the node of a GPU that the driver does not have.

use itertools::Itertools;

use super::Passthrough;
use crate::checks::host::fixes::reclaim_cards;
use crate::checks::host::shared::{Paths, Unbound, describe_card};
use crate::checks::{Code, Finding, Fix};
use crate::machine::lxc::HookEffect;
use crate::text::{count, list_first};

pub fn check(passthrough: &Passthrough) -> Option<Finding> {
    let host = passthrough.host;
    let mounts = passthrough.gpu_mounts().filter(|(_, minor)| passthrough.is_gpu_gone(*minor));
    let (mounts, minors): (Vec<_>, Vec<_>) = mounts.unzip();
    let effect = match mounts.iter().all(|mount| mount.optional) {
        _ if mounts.is_empty() => return None,
        true => "the container gets empty files or dead nodes, and fewer GPUs than it lists",
        false => "the container does not start once those nodes are gone from the host",
    };
    let paths = mounts.iter().map(|mount| mount.source.as_str()).unique().collect_vec();
    let message =
        format!("the container mounts {}, which the driver does not have", list_first(&paths, 4));
    let unbound = host.pci.unbound().cloned().collect_vec();
    let entries = passthrough.gpu_entries(&minors);
    let finding = passthrough
        .locate(Finding::error(Code::LxcGpuGone, message), "stale", &entries)
        .detail("driver", format!("has {}", count(host.pci.bound().count(), "GPU")))
        .details("taken", unbound.iter().map(describe_card))
        .detail("so", effect)
        .evidence(Paths { paths })
        .evidence(Unbound { unbound: &unbound });
    // A hook may take the cards back from vfio-pci at each start, and then needs their lines.
    let finding = if passthrough.has_unknown_hook(HookEffect::PrepareHost) && !unbound.is_empty() {
        let advice = "if the hook does not bring the cards back, remove those lines by hand";
        passthrough.likely_if_a_hook_can(HookEffect::PrepareHost, finding).fix(Fix::advice(advice))
    } else {
        passthrough.remove_gpus(finding, &entries)
    };
    Some(finding.fixes((!unbound.is_empty()).then(|| reclaim_cards(host, &unbound))))
}
