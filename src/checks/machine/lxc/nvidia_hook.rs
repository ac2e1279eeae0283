//! What keeps LXC's `nvidia` hook from giving a container CUDA.

use itertools::Itertools;

use super::evidence::ContainerEvidence;
use super::passthrough::{Defect, Passthrough};
use crate::checks::machine::evidence::Evidence;
use crate::checks::{Code, Finding, Fix, Step};
use crate::machine::host::Devices;
use crate::machine::lxc::{Edit, NvidiaHook, cards_named};
use crate::text::{count, list};

const TOOLS: &str = "libnvidia-container-tools";

/// The hook exits with an error, and so stops the start.
pub(super) fn failure(passthrough: &Passthrough) -> Option<Finding> {
    let (config, hook) = (passthrough.config, passthrough.nvidia_hook.as_ref()?);
    let (why, fixes) = if !config.is_unprivileged() {
        let summary = "remove the hook and mount the nodes, or make the container unprivileged";
        let fix = match passthrough.client().filter(|it| it.0.is_on("nvidia.runtime")) {
            Some(client) => Fix::new(
                "turn it off, and install the driver's libraries inside",
                [client.set("nvidia.runtime", "false")],
            ),
            None => Fix::advice(summary),
        };
        ("in a privileged container", vec![fix])
    } else if config.lacks_container_cli {
        let install = Step::SystemInstall { debian: TOOLS.into(), fedora: TOOLS.into() };
        ("without nvidia-container-cli", vec![Fix::new("install it on the host", [install])])
    } else {
        return None;
    };
    let message = format!("NVIDIA's hook fails {why}, so the container does not start");
    let finding = Finding::error(Code::LxcHookFails, message)
        .evidence(ContainerEvidence::Start { stops_start: true });
    Some(passthrough.point(finding, "at", &[hook.entry]).fixes(fixes))
}

pub(super) fn unknown_gpus(passthrough: &Passthrough) -> Option<Finding> {
    let (pci, hook) = (&passthrough.host.pci, passthrough.nvidia_hook.as_ref()?);
    let is_unknown = |name: &&str| cards_named(name, pci).is_some_and(|cards| cards.is_empty());
    let unknown = hook.names().filter(is_unknown).collect_vec();
    let entry = hook.gpus.entry.filter(|_| !unknown.is_empty())?;
    let message =
        format!("the container asks for GPU {}, which the driver does not have", list(unknown));
    let finding = passthrough.point(Finding::error(Code::LxcGpuGone, message), "at", &[entry]);
    Some(
        finding
            .detail("driver", format!("has {}", count(pci.bound().count(), "GPU")))
            .detail("so", "NVIDIA's hook fails, and the container does not start")
            .evidence(ContainerEvidence::Start { stops_start: true })
            .fix(passthrough.by_hand(entry)),
    )
}

/// For a container whose hook leaves `/dev/nvidia-uvm` out.
pub(super) fn no_compute(passthrough: &Passthrough, hook: &NvidiaHook) -> Defect {
    let capabilities = &hook.capabilities;
    let others = if capabilities.value.is_empty() { "utility" } else { capabilities.value };
    let value = format!("{}=compute,{others}", capabilities.name);
    let message = format!("the container does not get {}, which CUDA needs", Devices::UVM);
    let finding = Finding::error(Code::LxcMountMissing, message);
    let finding = passthrough
        .point(finding, "at", &[capabilities.entry.unwrap_or(hook.entry)])
        .detail("why", "NVIDIA's hook gives that node, and libcuda, only for `compute`")
        .evidence(Evidence::Paths { paths: vec![Devices::UVM.into()] });
    let is_setting = capabilities.entry.is_some_and(|entry| entry.line.number == 0);
    if let Some(client) = passthrough.client().filter(|_| is_setting) {
        let set = client.set("nvidia.driver.capabilities", &format!("compute,{others}"));
        return finding.fix(Fix::new("ask for it", [set, client.restart()])).into();
    }
    let edit = match capabilities.entry.filter(|entry| passthrough.config.owns(entry)) {
        Some(own) => Edit::Replace { line: own.line.number, key: own.line.key.clone(), value },
        None => Edit::Add { key: "lxc.environment".into(), value },
    };
    Defect { finding, edits: vec![edit] }
}
