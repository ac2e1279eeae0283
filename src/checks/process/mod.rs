//! What is wrong with a running process.

mod devices;
mod evidence;
mod libraries;

use crate::checks::Check;
use crate::machine::host::Host;
use crate::machine::process::RunningProcess;
use crate::report::Report;

pub fn check(process: &RunningProcess, host: &Host, report: &mut Report) {
    report.findings.extend(libraries::stub(process));
    report.findings.extend(libraries::changed(process));
    report.findings.extend(libraries::other_than_module(process, host));
    report.findings.extend(libraries::loaded_twice(process));
    if !process.uses_cuda {
        return report.skip(
            Check::Devices,
            "it has loaded no CUDA library; a server's workers are often its children",
        );
    }
    let obstacles = devices::obstacles(process, host);
    let is_explained = !obstacles.is_empty() || libraries::stub(process).is_some();
    report.findings.extend(obstacles);
    report.findings.extend(devices::none_open(process).filter(|_| !is_explained));
    if process.container_devices.is_some() && !process.device_rules.is_known() {
        let reason = "no file shows its cgroup's rules, as with cgroup v2; `stackcheck host` in the container opens each node";
        report.skip(Check::DeviceRules, reason);
    }
    if host.driver_version().is_none() {
        report.skip(Check::DriverVersion, "no nvidia kernel module tells its version here");
    }
}
