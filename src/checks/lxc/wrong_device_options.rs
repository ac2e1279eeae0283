//! `lxc-syntax`, `device-node-stale`, `lxc-major-hard-coded`: a `unix-char` or `disk` device of an
//! Incus or LXD instance renames an NVIDIA node, or hard-codes its numbers.

use std::path::Path;

use serde::Serialize;

use super::Passthrough;
use super::client::DeviceChange;
use crate::checks::{Code, Finding, Severity};
use crate::machine::host::{DeviceNumbers, Devices};
use crate::machine::lxc::{DeviceMount, HookEffect};
use crate::source::paths;

#[derive(Serialize)]
struct Evidence {
    expected: DeviceNumbers,
}

pub fn check(passthrough: &Passthrough) -> Vec<Finding> {
    let mounts = passthrough.mounts.iter();
    let kept = mounts.filter(|mount| mount.is_nvidia() && passthrough.keeps_node(&mount.source));
    kept.filter_map(|mount| check_mount(passthrough, mount)).collect()
}

fn check_mount(passthrough: &Passthrough, mount: &DeviceMount) -> Option<Finding> {
    let client = passthrough.client()?;
    let device = client.0.find_device(mount.entry)?;
    let with_fix = |finding, summary, options| {
        let fixes = client.change(summary, &[DeviceChange::Set(device, options)], &[]);
        Some(passthrough.locate(finding, "at", &[mount.entry]).fixes(fixes))
    };
    let (name, node) = (&device.name, &mount.source);
    let is_needed = Devices::is_required_by_cuda(node);
    if is_needed && paths::normalise(&Path::new("/").join(&mount.target)) != Path::new(node) {
        let message =
            format!("device {name} gives {node} another name, under which CUDA does not look");
        let finding = Finding::error(Code::LxcSyntax, message);
        return with_fix(finding, "keep its name", vec![format!("path={node}")]);
    }
    let (given, expected) =
        (device.numbers()?, passthrough.host.devices.majors.expected_numbers(node)?);
    let finding = if given != expected {
        let message = format!("device {name} makes {node} as {given}, and the host has {expected}");
        let severity = if is_needed { Severity::Error } else { Severity::Warning };
        let finding = Finding::new(severity, Code::DeviceNodeStale, message);
        passthrough
            .likely_if_a_hook_can(HookEffect::AddDevices, finding.evidence(Evidence { expected }))
    } else if given.major != Devices::GPU_MAJOR {
        let message =
            format!("device {name} names major {}, which a reboot may change", given.major);
        Finding::note(Code::LxcMajorHardCoded, message)
    } else {
        return None;
    };
    let summary = "take the numbers from the host's node at each start";
    with_fix(finding, summary, vec!["major=".into(), "minor=".into()])
}
