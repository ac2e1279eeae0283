//! Lists the checks of a process that are skipped.

use crate::checks::{Check, Findings, Skipped};
use crate::machine::host::Host;
use crate::machine::process::RunningProcess;

pub fn check(process: &RunningProcess, host: &Host) -> Findings {
    if !process.uses_cuda {
        let reason = "it has loaded no CUDA library; a server's workers are often its children";
        return Findings::of(Skipped::new(Check::Devices, reason));
    }
    let mut findings = Findings::default();
    if process.container_devices.is_some() && !process.device_rules.is_known() {
        let reason = "no file shows its cgroup's rules, as with cgroup v2; `stackcheck host` in \
                      the container opens each node";
        findings.skip(Check::DeviceRules, reason);
    }
    if host.driver_version().is_none() {
        findings.skip(Check::DriverVersion, "no nvidia kernel module tells its version here");
    }
    findings
}
