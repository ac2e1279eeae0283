//! `lxc-gpu-gone`: a `gpu` device of an Incus or LXD instance selects no GPU that the driver has.

use super::client::DeviceChange;
use super::{Passthrough, Start};
use crate::checks::host::fixes::reclaim_cards;
use crate::checks::host::shared::{Unbound, describe_card};
use crate::checks::{Code, Finding};
use crate::machine::lxc::ConfigEntry;
use crate::machine::lxc::incus::InstanceDevice;
use crate::text::count;

pub fn check(passthrough: &Passthrough) -> Vec<Finding> {
    passthrough.devices().filter_map(|(entry, it)| check_device(passthrough, entry, it)).collect()
}

fn check_device(
    passthrough: &Passthrough,
    entry: &ConfigEntry,
    device: &InstanceDevice,
) -> Option<Finding> {
    let (client, pci) = (passthrough.client()?, &passthrough.host.pci);
    let cards: Vec<_> = device.cards(pci)?.into_iter().cloned().collect();
    let stops_start = device.selects_no_card(pci);
    let is_taken = !cards.is_empty() && !cards.iter().any(|card| card.is_bound());
    let (selection, effect) = if stops_start {
        ("no card of this host", "the container does not start")
    } else if is_taken && pci.bound().next().is_some() {
        ("no card that the driver has", "the container starts without that GPU")
    } else {
        // A driver that has no card at all is reported as `gpu-not-bound`.
        return None;
    };
    let replacement = pci.bound().next().filter(|_| passthrough.gpu_mounts().next().is_none());
    let replacement = replacement.map(|card| client.add_gpu(card));
    let summary = match replacement {
        Some(_) => "pass another GPU, such as the first",
        None => "remove the device",
    };
    let error =
        Finding::error(Code::LxcGpuGone, format!("device {} picks {selection}", device.name));
    let finding = passthrough
        .locate(error, "at", &[entry])
        .detail("driver", format!("has {}", count(pci.bound().count(), "GPU")))
        .details("taken", cards.iter().map(describe_card))
        .detail("so", effect)
        .evidence(Start { stops_start })
        .evidence(Unbound { unbound: &cards })
        .fixes(client.change(summary, &[DeviceChange::Remove(device)], replacement.as_slice()));
    Some(finding.fixes(is_taken.then(|| reclaim_cards(passthrough.host, &cards))))
}
