//! Lists the checks of containers that are skipped because the host's files lack something.

use crate::checks::{Check, Findings};
use crate::machine::host::Host;

pub fn check(host: &Host) -> Findings {
    let mut findings = Findings::default();
    if host.context.cgroups.is_none() {
        findings
            .skip(Check::DeviceRules, "the host's cgroup version is unknown, so v2 was assumed");
    }
    if host.devices.nodes.is_none() {
        findings.skip(Check::Devices, "the root folder has no /dev");
    }
    if host.module.is_some() && !host.pci.has_all_minors() {
        findings.skip(Check::GpuCount, "/proc/driver/nvidia/gpus does not list the GPUs' minors");
    }
    findings
}
