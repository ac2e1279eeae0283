//! Whether a process has a GPU open, and whether it could open one.

use itertools::Itertools;

use super::evidence::Evidence;
use crate::checks::{Code, Finding, Fix};
use crate::machine::host::{Devices, Host, Node};
use crate::machine::process::RunningProcess;
use crate::text::{agree, list};

pub fn none_open(process: &RunningProcess) -> Option<Finding> {
    let has_libcuda = process.libraries.iter().any(|it| it.stem == "libcuda");
    let why = match process.variables.get("CUDA_VISIBLE_DEVICES").map(String::as_str) {
        Some("" | "-1") => "its CUDA_VISIBLE_DEVICES hides every GPU".to_owned(),
        _ if !process.open_nodes.is_empty() => format!("it has only {} open", list(&process.open_nodes)),
        _ if has_libcuda => "it has not started CUDA yet, or that failed".into(),
        _ => "it has not loaded the driver's libcuda.so.1: it has not started CUDA yet, or did not find that".into(),
    };
    (!process.holds_gpu()).then(|| {
        Finding::warning(Code::NoGpuOpen, "it is a CUDA program, and holds no GPU")
            .detail("why", why)
            .fix(Fix::advice(
                "if it should be using one, run `stackcheck host` as its user and where it runs",
            ))
    })
}

/// What its container or its cgroup lacks, of what this machine has.
pub fn obstacles(process: &RunningProcess, host: &Host) -> Vec<Finding> {
    let of_host = nodes_for_cuda(&host.devices);
    let own = process.container_devices.as_ref().map_or(of_host.clone(), nodes_for_cuda);
    let is_gpu = |node: &&Node| Devices::gpu_minor(&node.path).is_some();
    if own.is_empty() && !of_host.is_empty() {
        let finding = Finding::error(
            Code::ContainerWithoutGpu,
            "its container has none of this machine's GPU nodes",
        );
        return vec![
            finding.fix(Fix::advice("start the container with its GPUs, as with --gpus all")),
        ];
    }
    // A container may be given any one of the GPUs.
    let is_missing = |node: &&Node| {
        if is_gpu(node) {
            !own.iter().any(is_gpu)
        } else {
            own.iter().all(|it| it.path != node.path)
        }
    };
    let is_stale = |node: &&Node| {
        node.numbers
            .zip(host.devices.majors.numbers_of(&node.path))
            .is_some_and(|(own, right)| own != right)
    };
    let is_closed = |node: &&Node| node.numbers.is_some_and(|it| process.device_rules.denies(it));
    let all_gpus_closed = own.iter().filter(|it| is_gpu(it)).all(is_closed);
    let is_denied =
        |node: &&Node| is_closed(node) && !is_stale(node) && (all_gpus_closed || !is_gpu(node));

    let restart = "start the container again, now that this machine has the nodes";
    let cgroup = &process.device_rules.cgroup;
    let findings = [
        about(
            Code::DeviceNodeMissing,
            of_host.iter().copied().filter(is_missing),
            "not in its container",
            restart,
        ),
        about(
            Code::DeviceNodeEmpty,
            own.iter().copied().filter(|it| it.numbers.is_none()),
            "no device, only a file",
            restart,
        ),
        about(
            Code::DeviceNodeStale,
            own.iter().copied().filter(is_stale),
            "numbered otherwise than the driver now has it",
            restart,
        ),
        about(
            Code::DeviceDenied,
            own.iter().copied().filter(is_denied),
            "denied by its cgroup",
            "start it again, with each node named to its runtime, as with --device",
        )
        .map(|finding| finding.detail("cgroup", cgroup).evidence(Evidence::Cgroup { cgroup })),
    ];
    findings.into_iter().flatten().collect()
}

fn nodes_for_cuda(devices: &Devices) -> Vec<&Node> {
    devices.nodes.iter().flatten().filter(|node| Devices::cuda_opens(&node.path)).collect()
}

fn about<'a>(
    code: Code,
    nodes: impl Iterator<Item = &'a Node>,
    state: &str,
    fix: &str,
) -> Option<Finding> {
    let nodes = nodes.map(|node| node.path.as_str()).collect_vec();
    (!nodes.is_empty()).then(|| {
        Finding::error(
            code,
            format!("{} {} {state}", list(&nodes), agree(nodes.len(), "is", "are")),
        )
        .evidence(Evidence::Nodes { nodes: &nodes })
        .fix(Fix::advice(fix))
    })
}
