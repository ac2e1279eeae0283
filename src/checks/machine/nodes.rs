//! Causes in the device nodes, and in the cgroup that guards them.

use std::io;

use itertools::Itertools;

use super::evidence::Evidence;
use super::libraries::explains_libcuda;
use super::remedies::{self, make_node, on_host};
use super::{kernel_log, permissions};
use crate::checks::{Code, Confidence, Finding, Fix, Step};
use crate::machine::host::{Container, Devices, Host, Node, Numbers};
use crate::text::some;

enum Fault {
    Missing,
    /// What LXC leaves when the source of an optional mount is missing.
    NotADevice,
    Stale {
        found: Numbers,
        expected: Numbers,
    },
    Denied(Numbers),
    Forbidden {
        permissions: u32,
    },
    Failed {
        errno: i32,
    },
}

fn fault(host: &Host, path: &str) -> Option<Fault> {
    let Some(node) = host.devices.node(path) else {
        return (!is_made_on_demand(host)).then_some(Fault::Missing);
    };
    let Some(found) = node.numbers else {
        // Mode 0 is the mark of LXC, whose files nothing replaces.
        return (node.permissions == 0 || !is_made_on_demand(host)).then_some(Fault::NotADevice);
    };
    if let Some(expected) = host.devices.majors.numbers_of(path).filter(|it| *it != found) {
        return Some(Fault::Stale { found, expected });
    }
    match host.errno(path)? {
        0 => None,
        libc::EPERM => Some(Fault::Denied(found)),
        libc::EACCES => Some(Fault::Forbidden { permissions: node.permissions }),
        errno => Some(Fault::Failed { errno }),
    }
}

/// Outside a container, the first CUDA program loads `nvidia_uvm` and makes the nodes.
fn is_made_on_demand(host: &Host) -> bool {
    host.cuda_init().is_none() && host.setting.container.is_none()
}

fn examine(host: &Host, path: &str) -> Option<Finding> {
    let remake = || match host.setting.container {
        Some(container) => remedies::pass_devices(host, container),
        None => vec![Fix::new("make the node", [make_node(host, path)])],
    };
    let finding = match fault(host, path)? {
        Fault::Missing => Finding::error(Code::DeviceNodeMissing, format!("{path} does not exist"))
            .fixes(remake()),
        Fault::NotADevice => {
            Finding::error(Code::DeviceNodeEmpty, format!("{path} is a plain file, not a device"))
                .detail("why", "the host had no such node when the container started")
                .fixes(remake())
        }
        Fault::Stale { found, expected } => stale(host, path, found, expected).fixes(remake()),
        Fault::Denied(numbers) => denied(host, path, numbers),
        Fault::Forbidden { permissions } => {
            Finding::error(Code::DevicePermission, format!("this user may not open {path}"))
                .detail("open", format!("EACCES, with mode {permissions:04o}"))
                .fixes(permissions::open_up(host, host.devices.node(path)?))
        }
        Fault::Failed { errno } => {
            let finding =
                Finding::error(Code::DeviceOpenFailed, format!("the driver fails to open {path}"))
                    .detail("open", io::Error::from_raw_os_error(errno).to_string());
            let card = host
                .pci
                .bound()
                .find(|card| card.minor.is_some() && card.minor == Devices::gpu_minor(path));
            kernel_log::explain(host, finding, card.map(|card| card.address.as_str()))
        }
    };
    Some(finding.evidence(Evidence::Opening {
        path,
        node: host.devices.node(path),
        errno: host.errno(path),
    }))
}

fn stale(host: &Host, path: &str, found: Numbers, expected: Numbers) -> Finding {
    let message = format!("{path} is device {found}, but the driver is now at {expected}");
    let owner = host.devices.majors.owner(found.major).unwrap_or("no driver");
    let from_cdi = matches!(
        host.setting.container,
        Some(Container::Docker | Container::Podman | Container::Kubernetes)
    );
    let origin = from_cdi.then(|| "a CDI spec from before the major moved does this".to_owned());
    Finding::error(Code::DeviceNodeStale, message)
        .detail("major", format!("{} belongs to {owner} in /proc/devices", found.major))
        .details("why", origin)
        .evidence(Evidence::Expected { expected })
}

fn denied(host: &Host, path: &str, numbers: Numbers) -> Finding {
    let major = numbers.major;
    let message = format!("the device cgroup denies {path}, which has major {major}");
    let finding = Finding::error(Code::DeviceDenied, message)
        .detail("open", format!("EPERM, though the node is right: {numbers}"))
        .evidence(Evidence::Major { major })
        .fixes(remedies::allow_major(host, major));
    match host.setting.container {
        Some(Container::Lxc) => {
            let rule = remedies::lxc_rule(host, major);
            finding.detail("needs", &rule).evidence(Evidence::LxcRule { rule: &rule })
        }
        Some(Container::Docker | Container::Kubernetes) => finding.detail(
            "why",
            "`systemctl daemon-reload` takes away devices that were given with --gpus; CDI's stay",
        ),
        _ => finding,
    }
}

pub(super) fn control(host: &Host) -> Option<Finding> {
    examine(host, Devices::CONTROL)
}

pub(super) fn uvm(host: &Host) -> Option<Finding> {
    examine(host, Devices::UVM)
}

/// One usable GPU is enough: a container or a job is often given only some.
pub(super) fn gpus(host: &Host) -> Option<Finding> {
    let paths = gpu_paths(host);
    if paths.iter().any(|path| fault(host, path).is_none()) {
        return None;
    }
    let present = paths.iter().find(|path| host.devices.node(path).is_some());
    examine(host, present.or(paths.first())?)
}

fn gpu_paths(host: &Host) -> Vec<String> {
    host.pci.bound().filter_map(|card| card.minor).sorted().map(Devices::gpu_path).collect()
}

pub(super) fn jetson(host: &Host) -> Option<Finding> {
    (host.errno(Devices::JETSON)? == libc::EACCES).then(|| {
        let join = Step::run(["sh", "-c", r#"sudo usermod -aG video "$(id -un)""#]);
        Finding::error(Code::DevicePermission, "this user may not open /dev/nvmap")
            .detail("open", "EACCES")
            .evidence(Evidence::Node { node: host.devices.node(Devices::JETSON) })
            .fix(Fix::new("join the video group, and log in again", [join]))
    })
}

pub(super) fn none_in_container(host: &Host) -> Option<Finding> {
    let container = host.setting.container?;
    host.devices.nodes.as_ref()?.is_empty().then(|| {
        let message = "the host has an NVIDIA driver, but this container was started without a GPU";
        let finding = Finding::error(Code::ContainerWithoutGpu, message)
            .detail("nodes", "there is no /dev/nvidia*")
            .evidence(Evidence::Container { container });
        explains_libcuda(finding).fixes(remedies::pass_devices(host, container))
    })
}

pub(super) fn uvm_not_loaded(host: &Host) -> Option<Finding> {
    if host.devices.majors.uvm().is_some() || is_made_on_demand(host) {
        return None;
    }
    let restart = host.setting.container.map(|_| ", then create or start the container again");
    let summary = format!("load it and make its nodes{}", restart.unwrap_or_default());
    let sure = if host.cuda_init().is_some() { Confidence::Certain } else { Confidence::Likely };
    let finding = Finding::error(Code::UvmNotLoaded, "the nvidia_uvm kernel module is not loaded")
        .detail("majors", "/proc/devices does not list nvidia-uvm")
        .evidence(Evidence::Modprobe { has_nvidia_modprobe: host.setting.has_nvidia_modprobe });
    Some(finding.confidence(sure).fix(on_host(host, &summary, [make_node(host, Devices::UVM)])))
}

pub(super) fn uvm_broken(host: &Host) -> Finding {
    let summary = "stop what uses the GPUs, and load nvidia_uvm again";
    Finding::error(Code::UvmBroken, "nvidia_uvm is in a bad state, as happens after a suspend")
        .likely()
        .fix(on_host(host, summary, remedies::reload_uvm(host)))
}

/// Whether the driver has a card behind this node, and fails to open it. A denial is someone's choice.
pub(super) fn is_lost(host: &Host, path: &str) -> bool {
    gpu_paths(host).iter().any(|known| known == path)
        && matches!(fault(host, path), Some(Fault::Failed { .. }))
}

/// Oddities that did not stop CUDA.
pub(super) fn remarks(host: &Host) -> Vec<Finding> {
    let is_faulty = |node: &&Node| match node.numbers {
        None => true,
        Some(_) => {
            host.errno(&node.path).is_some_and(|errno| errno != 0 && !is_lost(host, &node.path))
        }
    };
    let unusable = host.devices.nodes.iter().flatten().filter(is_faulty);
    let unusable = unusable.map(|node| &node.path).collect_vec();
    let mut notes = Vec::new();
    if !unusable.is_empty() {
        let message = format!("{} cannot be used from here", some(&unusable, 4));
        notes.push(Finding::note(Code::DeviceNodeUnusable, message).evidence(Evidence::Paths {
            paths: unusable.iter().map(ToString::to_string).collect(),
        }));
    }
    let majors = &host.devices.majors;
    if host.cuda().is_none() && majors.gpus().is_some() && majors.uvm().is_none() {
        let message = "nvidia_uvm is not loaded yet; root or nvidia-modprobe loads it on demand";
        let load = Fix::new("load it now", [make_node(host, Devices::UVM)]);
        notes.push(Finding::note(Code::UvmNotLoaded, message).fix(load));
    }
    if let Some(before) = &host.nodes_before_probes {
        let changed = host.devices.nodes.iter().flatten().filter(|node| !before.contains(node));
        let changed = changed.map(|node| &node.path).collect_vec();
        let message = format!("NVIDIA's libraries made {} during this check", some(&changed, 4));
        let note = Finding::note(Code::DeviceNodesChanged, message)
            .evidence(Evidence::Paths { paths: changed.iter().map(ToString::to_string).collect() });
        let note = note.detail("so", "a container that started earlier does not have them");
        notes.extend((!changed.is_empty()).then_some(note));
    }
    notes
}
