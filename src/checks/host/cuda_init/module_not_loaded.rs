//! `no-driver`: the `nvidia` kernel module is not loaded.

use super::{PossibleCause, gpu_not_bound, is_linux, no_supported_gpu};
use crate::checks::host::fixes::on_host;
use crate::checks::host::shared::{LoadBlocker, kernel_log, missing_libcuda, with_cards};
use crate::checks::{Code, Finding, Fix, Severity, Step};
use crate::machine::host::Host;

pub const CAUSE: PossibleCause =
    PossibleCause { name: "no kernel module", results: &[100], can_check: is_linux, check };

pub fn check(host: &Host) -> Option<Finding> {
    if host.module.is_some() || host.devices.majors.gpus().is_some() {
        return None;
    }
    let cards = &host.pci.cards;
    let finding = if cards.is_empty() {
        with_cards(no_gpu(), "bus", cards)
    } else if let Some(blocker) = host.running_kernel().and_then(|it| LoadBlocker::find(host, it)) {
        with_cards(blocker.to_finding(Severity::Error, Code::NoDriver, ""), "bus", cards)
    } else if let Some(finding) = no_supported_gpu::check(host) {
        finding
    } else if cards.iter().all(|card| card.driver.is_some()) {
        // Another driver takes a card whenever nvidia does not, so this is blamed last.
        gpu_not_bound::check(host)?
    } else {
        with_cards(unknown_cause(host), "bus", cards)
    };
    Some(finding.explains(missing_libcuda()))
}

fn no_gpu() -> Finding {
    let summary = "use a machine that has an NVIDIA GPU; this command lists those on the bus";
    Finding::error(Code::NoDriver, "this machine has no NVIDIA driver and no NVIDIA GPU")
        .detail("bus", "no NVIDIA display or 3D controller in /sys/bus/pci/devices")
        .detail("module", "/proc/driver/nvidia/version does not exist")
        .fix(Fix::new(summary, [Step::run(["lspci", "-d", "10de:"])]))
}

/// Builds the finding for when the files show nothing wrong, or belong to another kernel.
fn unknown_cause(host: &Host) -> Finding {
    if kernel_log::has_failure(host) {
        let message = "the nvidia kernel module was started, and gave up";
        return kernel_log::explain(host, Finding::error(Code::NoDriver, message), None);
    }
    let finding = Finding::error(Code::NoDriver, "the nvidia kernel module is not loaded");
    let load = Step::run_as_root(["modprobe", "nvidia"]);
    if let Some(module) = host.running_kernel().and_then(|kernel| kernel.module.as_ref()) {
        let finding = finding.detail("module", format!("{} is there to be loaded", module.path));
        return finding.fix(Fix::new("load it", [load]));
    }
    let finding = finding.detail("module", "/proc/driver/nvidia/version does not exist");
    if host.context.container.is_some() {
        let diagnose = Step::run_as_root(["stackcheck", "host"]);
        return finding.fix(on_host(host, "find out why; a container cannot see that", [diagnose]));
    }
    if host.libcuda().is_none() {
        let (debian, fedora) = ("nvidia-driver".into(), "akmod-nvidia".into());
        let summary = "install the driver, from your distribution or NVIDIA";
        return finding.fix(Fix::new(summary, [Step::SystemInstall { debian, fedora }, load]));
    }
    let rebuild = [Step::run_as_root(["dkms", "autoinstall"]), load.clone()];
    finding
        .fix(Fix::new("load it; under Secure Boot it must be signed", [load]))
        .fix(Fix::new("after a kernel upgrade, build it for the new kernel", rebuild))
}
