//! Why the `nvidia` module is not loaded, or will not be after a reboot.

mod fixes;
mod obstacle;
mod wording;

pub(super) use self::obstacle::Obstacle;
use super::driver::{card_line, holds_no_gpu};
use super::evidence::Evidence;
use super::libraries::explains_libcuda;
use super::remedies::on_host;
use super::{fitness, kernel_log};
use crate::checks::{Code, Finding, Fix, Step};
use crate::machine::host::Host;

pub(super) fn not_loaded(host: &Host) -> Option<Finding> {
    if host.module.is_some() || host.devices.majors.gpus().is_some() {
        return None;
    }
    let cards = &host.pci.cards;
    // Another driver takes a card whenever nvidia does not, so it may be an effect and not the cause.
    let finding = if cards.is_empty() {
        no_gpu()
    } else if let Some(obstacle) = host.running_kernel().and_then(|it| Obstacle::to(host, it)) {
        obstacle.as_cause(Finding::error(Code::NoDriver, ""))
    } else if let Some(unfit) = fitness::no_card_suits_module(host) {
        return Some(explains_libcuda(unfit));
    } else if cards.iter().all(|card| card.driver.is_some()) {
        return holds_no_gpu(host).map(explains_libcuda);
    } else {
        without_obstacle(host)
    };
    let finding = finding.details("bus", cards.iter().map(card_line));
    Some(explains_libcuda(finding.evidence(Evidence::Cards { cards: cards.iter().collect() })))
}

fn no_gpu() -> Finding {
    let summary = "use a machine that has an NVIDIA GPU; this lists those on the bus";
    Finding::error(Code::NoDriver, "this machine has no NVIDIA driver and no NVIDIA GPU")
        .detail("bus", "no NVIDIA display or 3D controller in /sys/bus/pci/devices")
        .detail("module", "/proc/driver/nvidia/version does not exist")
        .fix(Fix::new(summary, [Step::run(["lspci", "-d", "10de:"])]))
}

/// The files show nothing against the module, or are not this kernel's.
fn without_obstacle(host: &Host) -> Finding {
    let finding = Finding::error(Code::NoDriver, "the nvidia kernel module is not loaded");
    let load = Step::run_as_root(["modprobe", "nvidia"]);
    if kernel_log::reason(host).is_some() {
        let finding = finding.message("the nvidia kernel module was started, and gave up");
        return kernel_log::explain(host, finding, None);
    }
    if let Some(module) = host.running_kernel().and_then(|kernel| kernel.module.as_ref()) {
        let finding = finding.detail("module", format!("{} is there to be loaded", module.path));
        return finding.fix(Fix::new("load it", [load]));
    }
    let finding = finding.detail("module", "/proc/driver/nvidia/version does not exist");
    if host.setting.container.is_some() {
        let ask = Step::run_as_root(["stackcheck", "host"]);
        return finding.fix(on_host(host, "find out why; a container cannot see that", [ask]));
    }
    if host.libcuda().is_none() {
        let (debian, fedora) = ("nvidia-driver".into(), "akmod-nvidia".into());
        let steps = [Step::SystemInstall { debian, fedora }, load];
        return finding
            .fix(Fix::new("install the driver, from your distribution or NVIDIA", steps));
    }
    let rebuild = [Step::run_as_root(["dkms", "autoinstall"]), load.clone()];
    finding
        .fix(Fix::new("load it; under Secure Boot it must be signed", [load]))
        .fix(Fix::new("after a kernel upgrade, build it for the new kernel", rebuild))
}
