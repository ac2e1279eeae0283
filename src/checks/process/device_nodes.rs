//! `container-without-gpu`, `device-node-missing`, `device-node-empty`, `device-node-stale`,
//! `device-denied`: the container or the cgroup of the process keeps it from a node of the machine.

use serde::Serialize;

use crate::checks::{Code, Finding, Fix};
use crate::machine::host::{DeviceNode, Devices, Host};
use crate::machine::process::RunningProcess;
use crate::text::{inflect, list};

#[derive(Serialize)]
#[serde(untagged)]
enum Evidence<'a> {
    Nodes { nodes: Vec<&'a str> },
    Cgroup { cgroup: &'a str },
}

pub fn check(process: &RunningProcess, host: &Host) -> Vec<Finding> {
    if !process.uses_cuda {
        return Vec::new();
    }
    let on_host = cuda_nodes(&host.devices);
    let own = cuda_nodes(process.container_devices.as_ref().unwrap_or(&host.devices));
    if own.is_empty() && !on_host.is_empty() {
        let message = "the process's container has none of this machine's GPU nodes";
        let fix = Fix::advice("start the container with its GPUs, as with --gpus all");
        return vec![Finding::error(Code::ContainerWithoutGpu, message).fix(fix)];
    }
    let is_gpu = |node: &DeviceNode| Devices::gpu_minor(&node.path).is_some();
    // A container may be given any one of the GPUs.
    let is_missing = |node: &DeviceNode| {
        !own.iter().any(|it| it.path == node.path || (is_gpu(it) && is_gpu(node)))
    };
    let is_stale = |node: &DeviceNode| {
        let expected = host.devices.majors.expected_numbers(&node.path);
        node.numbers.zip(expected).is_some_and(|(found, expected)| found != expected)
    };
    let is_closed =
        |node: &DeviceNode| node.numbers.is_some_and(|it| process.device_rules.denies(it));
    let has_open_gpu = own.iter().any(|node| is_gpu(node) && !is_closed(node));
    let is_denied =
        |it: &DeviceNode| is_closed(it) && !is_stale(it) && !(is_gpu(it) && has_open_gpu);

    let stale = "numbered otherwise than the driver now has it";
    let unusable = [
        error(Code::DeviceNodeMissing, &on_host, is_missing, "not in its container"),
        error(Code::DeviceNodeEmpty, &own, |it| it.numbers.is_none(), "no device, only a file"),
        error(Code::DeviceNodeStale, &own, is_stale, stale),
    ];
    let restart = Fix::advice("start the container again, now that this machine has the nodes");
    let denied = error(Code::DeviceDenied, &own, is_denied, "denied by its cgroup");
    let denied = denied.map(|finding| {
        let cgroup = &process.device_rules.cgroup;
        let advice = "start it again, with each node named to its runtime, as with --device";
        let finding = finding.detail("cgroup", cgroup).evidence(Evidence::Cgroup { cgroup });
        finding.fix(Fix::advice(advice))
    });
    unusable.into_iter().flatten().map(|it| it.fix(restart.clone())).chain(denied).collect()
}

fn cuda_nodes(devices: &Devices) -> Vec<&DeviceNode> {
    devices.nodes.iter().flatten().filter(|node| Devices::is_required_by_cuda(&node.path)).collect()
}

/// Builds one error for all the nodes that pass `test`, if any does.
fn error(
    code: Code,
    all: &[&DeviceNode],
    test: impl Fn(&DeviceNode) -> bool,
    state: &str,
) -> Option<Finding> {
    let nodes: Vec<_> = all.iter().filter(|it| test(it)).map(|it| it.path.as_str()).collect();
    let message = format!("{} {} {state}", list(&nodes), inflect(nodes.len(), "is", "are"));
    (!nodes.is_empty()).then(|| Finding::error(code, message).evidence(Evidence::Nodes { nodes }))
}
