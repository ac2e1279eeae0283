//! Checks one device node, for `device-node-missing`, `device-node-empty`, `device-node-stale`,
//! `device-denied`, `device-permission` and `device-open-failed`.

use std::io;

use serde::Serialize;

use super::kernel_log;
use crate::checks::host::fixes::{self, permissions};
use crate::checks::{Code, Finding, Fix, Step};
use crate::machine::host::{
    Card, CgroupVersion, Container, DeviceNode, DeviceNumbers, Devices, Host,
};

#[derive(Serialize)]
pub struct OpenAttempt<'a> {
    pub path: &'a str,
    pub node: Option<&'a DeviceNode>,
    pub errno: Option<i32>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Evidence<'a> {
    Stale { expected: DeviceNumbers },
    Denied { major: u32 },
    LxcRule { rule: &'a str },
}

/// Returns why the node at `path` cannot be used, if it cannot.
pub fn check(host: &Host, path: &str) -> Option<Finding> {
    let (node, errno) = (host.devices.node(path), host.open_errno(path));
    let expected = host.devices.majors.expected_numbers(path);
    let remake = || match host.context.container {
        Some(container) => fixes::pass_devices(host, container),
        None => vec![Fix::new("make the node", [fixes::make_node(host, path)])],
    };
    let finding = match node.map(|node| (node, node.numbers)) {
        None if is_made_on_demand(host) => return None,
        None => Finding::error(Code::DeviceNodeMissing, format!("{path} does not exist"))
            .fixes(remake()),
        // For an optional mount without a source, LXC leaves a file of mode 0. Nothing replaces it.
        Some((node, None)) if node.permissions != 0 && is_made_on_demand(host) => return None,
        Some((_, None)) => {
            Finding::error(Code::DeviceNodeEmpty, format!("{path} is a plain file, not a device"))
                .detail("why", "the host had no such node when the container started")
                .fixes(remake())
        }
        Some((node, Some(found))) => match expected.filter(|expected| *expected != found) {
            Some(expected) => stale(host, path, found, expected).fixes(remake()),
            None => match errno? {
                0 => return None,
                libc::EPERM => denied_by_cgroup(host, path, found),
                libc::EACCES => permission_denied(host, node),
                errno => open_failed(host, path, errno),
            },
        },
    };
    Some(finding.evidence(OpenAttempt { path, node, errno }))
}

/// Returns whether the first CUDA program has yet to load `nvidia_uvm` and make the nodes, which
/// it can do only outside a container.
pub fn is_made_on_demand(host: &Host) -> bool {
    host.cuda_init().is_none() && host.context.container.is_none()
}

/// Returns whether the driver has a card behind this node, and fails to open it. A denial does not
/// count, since somebody chose it.
pub fn is_lost_gpu(host: &Host, path: &str) -> bool {
    card_behind(host, path).is_some()
        && check(host, path).is_some_and(|finding| finding.code == Code::DeviceOpenFailed)
}

fn card_behind<'a>(host: &'a Host, path: &str) -> Option<&'a Card> {
    host.pci.bound().find(|card| card.minor.is_some_and(|minor| Devices::gpu_path(minor) == path))
}

fn stale(host: &Host, path: &str, found: DeviceNumbers, expected: DeviceNumbers) -> Finding {
    let message = format!("{path} is device {found}, but the driver is now at {expected}");
    let owner = host.devices.majors.driver_name(found.major).unwrap_or("no driver");
    let cdi_users = [Container::Docker, Container::Podman, Container::Kubernetes];
    let uses_cdi = host.context.container.is_some_and(|container| cdi_users.contains(&container));
    Finding::error(Code::DeviceNodeStale, message)
        .detail("major", format!("{} belongs to {owner} in /proc/devices", found.major))
        .details("why", uses_cdi.then(|| "a CDI spec from before the major moved does this".into()))
        .evidence(Evidence::Stale { expected })
}

fn denied_by_cgroup(host: &Host, path: &str, numbers: DeviceNumbers) -> Finding {
    let major = numbers.major;
    let message = format!("the device cgroup denies {path}, which has major {major}");
    let finding = Finding::error(Code::DeviceDenied, message)
        .detail("open", format!("EPERM, though the node is right: {numbers}"))
        .evidence(Evidence::Denied { major });
    match host.context.container {
        Some(Container::Lxc) => {
            let prefix = host.context.cgroups.unwrap_or(CgroupVersion::V2).lxc_prefix();
            let rule = format!("{prefix}.allow = c {major}:* rwm");
            let fix = fixes::fix_lxc_config(host, &format!("add `{rule}` to its configuration"));
            finding.detail("needs", &rule).evidence(Evidence::LxcRule { rule: &rule }).fix(fix)
        }
        Some(Container::Docker | Container::Kubernetes) => {
            let why = "`systemctl daemon-reload` takes away devices that were given with --gpus; \
                       CDI's stay";
            finding.detail("why", why).fixes(allow_major(host, major))
        }
        _ => finding.fixes(allow_major(host, major)),
    }
}

/// Gets a process outside LXC past the device cgroup that denies it `major`.
fn allow_major(host: &Host, major: u32) -> Vec<Fix> {
    let name = host.devices.majors.driver_name(major).unwrap_or("nvidia*");
    let summary = format!(
        "add `DeviceAllow=char-{name} rw` to the systemd unit that this command shows, and restart it"
    );
    match host.context.container {
        _ if host.context.in_slurm_job => vec![fixes::ask_slurm(1)],
        Some(container) => fixes::pass_devices(host, container),
        None => vec![Fix::new(summary, [Step::run(["cat", "/proc/self/cgroup"])])],
    }
}

fn permission_denied(host: &Host, node: &DeviceNode) -> Finding {
    Finding::error(Code::DevicePermission, format!("this user may not open {}", node.path))
        .detail("open", format!("EACCES, with mode {:04o}", node.permissions))
        .fixes(permissions::grant_access(host, node))
}

fn open_failed(host: &Host, path: &str, errno: i32) -> Finding {
    let message = format!("the driver fails to open {path}");
    let finding = Finding::error(Code::DeviceOpenFailed, message)
        .detail("open", io::Error::from_raw_os_error(errno).to_string());
    kernel_log::explain(host, finding, card_behind(host, path).map(|card| card.address.as_str()))
}
