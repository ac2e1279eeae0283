//! What can be wrong only with an instance of Incus or LXD.

use std::path::Path;

use itertools::Itertools;

use super::client::Change;
use super::evidence::ContainerEvidence;
use super::passthrough::Passthrough;
use crate::checks::machine::driver::{card_line, reclaim};
use crate::checks::machine::evidence::Evidence;
use crate::checks::{Code, Finding, Fix};
use crate::machine::host::Devices;
use crate::machine::lxc::incus::{Device, Expansion};
use crate::machine::lxc::{Entry, Mount, Power};
use crate::source::paths;
use crate::text::{count, list};

pub(super) fn unknown_profiles(passthrough: &Passthrough) -> Option<Finding> {
    let client = passthrough.client()?;
    let Expansion::Lacking { sign } = client.0.expansion else { return None };
    let message =
        "the file lacks what the container's profiles add, so it was checked only in part";
    let profiles = &client.0.profiles;
    let finding = Finding::error(Code::LxcNotChecked, message)
        .detail("why", sign)
        .details("profiles", (!profiles.is_empty()).then(|| list(profiles)))
        .fix(Fix::new("save what this prints, and check that", [client.show()]));
    Some(passthrough.point(finding, "at", &[]))
}

/// `gpu` devices that give no GPU.
pub(super) fn gpus_gone(passthrough: &Passthrough) -> Vec<Finding> {
    let Some(client) = passthrough.client() else { return Vec::new() };
    let (host, pci) = (passthrough.host, &passthrough.host.pci);
    let describe = |(entry, device): (&Entry, &Device)| {
        let cards = device.cards(pci)?;
        let stops_start = device.picks_nothing(pci);
        // A driver that holds no card at all is reported as that.
        let is_taken = !cards.is_empty() && !cards.iter().any(|card| card.is_bound());
        let (what, effect) = match () {
            () if stops_start => ("no card of this host", "the container does not start"),
            () if is_taken && pci.bound().next().is_some() => {
                ("no card that the driver has", "the container starts without that GPU")
            }
            () => return None,
        };
        let taken = cards.into_iter().cloned().collect_vec();
        let finding =
            Finding::error(Code::LxcGpuGone, format!("device {} picks {what}", device.name));
        let replacement = pci.bound().next().filter(|_| passthrough.gpu_mounts().next().is_none());
        let replacement = Vec::from_iter(replacement.map(|card| client.add_gpu(card)));
        let summary = if replacement.is_empty() {
            "remove the device"
        } else {
            "pass another GPU, such as the first"
        };
        let finding = passthrough
            .point(finding, "at", &[entry])
            .detail("driver", format!("has {}", count(pci.bound().count(), "GPU")))
            .details("taken", taken.iter().map(card_line))
            .detail("so", effect)
            .evidence(ContainerEvidence::Start { stops_start })
            .evidence(Evidence::Unbound { unbound: &taken })
            .fixes(client.change(summary, &[Change::Remove(device)], &replacement));
        Some(finding.fixes(is_taken.then(|| reclaim(host, &taken))))
    };
    passthrough.devices().filter_map(describe).collect()
}

/// `unix-char` and `disk` devices whose node is not what CUDA expects.
pub(super) fn nodes(passthrough: &Passthrough) -> Vec<Finding> {
    let Some(client) = passthrough.client() else { return Vec::new() };
    let describe = |mount: &Mount| {
        let device = client.0.device_of(mount.entry)?;
        let is_kept = Devices::gpu_minor(&mount.source).is_none_or(|it| passthrough.keeps(it));
        let (finding, summary, options) = is_kept.then(|| flaw(passthrough, mount, device))??;
        let finding = passthrough.point(finding, "at", &[mount.entry]);
        Some(finding.fixes(client.change(summary, &[Change::Set(device, options)], &[])))
    };
    passthrough.mounts.iter().filter(|mount| mount.is_nvidia()).filter_map(describe).collect()
}

/// With the summary of its fix, and the options to set.
fn flaw(
    passthrough: &Passthrough,
    mount: &Mount,
    device: &Device,
) -> Option<(Finding, &'static str, Vec<String>)> {
    let (name, node) = (&device.name, &mount.source);
    let is_needed = Devices::cuda_opens(node);
    if is_needed && paths::tidy(&Path::new("/").join(&mount.target)) != Path::new(node) {
        let message =
            format!("device {name} gives {node} another name, under which CUDA does not look");
        return Some((
            Finding::error(Code::LxcSyntax, message),
            "keep its name",
            vec![format!("path={node}")],
        ));
    }
    let (given, expected) = (device.numbers()?, passthrough.host.devices.majors.numbers_of(node)?);
    let finding = if given != expected {
        let message = format!("device {name} makes {node} as {given}, and the host has {expected}");
        let new = if is_needed { Finding::error } else { Finding::warning };
        let finding = new(Code::DeviceNodeStale, message).evidence(Evidence::Expected { expected });
        passthrough.unless_a_hook(Power::AddDevices, finding)
    } else if given.major != Devices::GPU_MAJOR {
        let message =
            format!("device {name} names major {}, which a reboot may change", given.major);
        Finding::note(Code::LxcMajorHardCoded, message)
    } else {
        return None;
    };
    Some((
        finding,
        "take the numbers from the host's node at each start",
        vec!["major=".into(), "minor=".into()],
    ))
}
