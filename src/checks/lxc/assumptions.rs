//! Lists what could not be checked about one container, and so was assumed.

use super::Passthrough;
use crate::checks::{Check, Findings};
use crate::machine::lxc::incus::ProfileExpansion;
use crate::machine::lxc::{NvidiaHook, find_cards};
use crate::text::list;

pub fn check(passthrough: &Passthrough) -> Findings {
    let (config, pci) = (passthrough.config, &passthrough.host.pci);
    let mut findings = Findings::default();
    if config.assumes_stock_rules {
        let reason = "/usr/share/lxc/config is absent, so its usual rules were assumed";
        findings.skip(Check::Files, reason);
    }
    let names = passthrough.nvidia_hook.iter().flat_map(NvidiaHook::gpu_names);
    let names = names.filter(|name| find_cards(name, pci).is_none());
    let devices = passthrough.devices().filter(|(_, device)| device.cards(pci).is_none());
    let devices = devices.map(|(_, device)| format!("the GPU of device {}", device.name));
    for gpu in names.map(|name| format!("GPU {name}")).chain(devices) {
        findings
            .skip(Check::GpuCount, format!("the host's files do not tell whether {gpu} exists"));
    }
    let presumed = config.instance.as_ref().filter(|it| it.expansion == ProfileExpansion::Presumed);
    if let Some(instance) = presumed {
        let condition = "the file was printed with --expanded, which it does not say";
        let reason = format!("profiles ({}) count only if {condition}", list(&instance.profiles));
        findings.skip(Check::Files, reason);
    }
    findings
}
