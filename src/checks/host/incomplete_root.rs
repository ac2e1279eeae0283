//! Lists the checks that are skipped because the machine was read from a root folder.

use crate::checks::{Check, Findings};
use crate::machine::host::Host;

pub fn check(host: &Host) -> Findings {
    let mut findings = Findings::default();
    if host.devices.nodes.is_none() {
        findings.skip(Check::Devices, "the root folder has no /dev");
    }
    if host.libraries.is_none() {
        findings.skip(Check::DriverVersion, "the root folder has no libraries to compare");
    }
    if host.probes.is_none() {
        for check in [Check::CudaInit, Check::Nvml, Check::DeviceRules] {
            findings.skip(check, "no probe runs on a root folder");
        }
    }
    findings
}
