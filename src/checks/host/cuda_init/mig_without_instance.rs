//! `mig-without-instance`: every GPU is in MIG mode, and this process has no instance to run on.

use super::PossibleCause;
use crate::checks::host::fixes::on_host;
use crate::checks::{Code, Finding, Step};
use crate::machine::host::Host;
use crate::text::count;

pub const CAUSE: PossibleCause = PossibleCause {
    name: "MIG without an instance",
    results: &[3, 100],
    can_check: |host| host.nvml().is_some_and(|nvml| !nvml.devices.is_empty()),
    check,
};

/// NVML reports the mode, and the driver's files list the instances.
fn check(host: &Host) -> Option<Finding> {
    if !host.nvml()?.devices.iter().all(|device| device.mig_enabled) {
        return None;
    }
    let message = "every GPU is in MIG mode, and CUDA has no instance";
    let finding = Finding::error(Code::MigWithoutInstance, message).likely();
    let instances: usize = host.reachable_cards().map(|card| card.mig_instances).sum();
    if instances == 0 {
        let create = Step::run_as_root(["nvidia-smi", "mig", "-cgi", "0", "-C"]);
        let turn_off = Step::run_as_root(["nvidia-smi", "-mig", "0"]);
        let finding = finding.fix(on_host(host, "make one instance of each whole GPU", [create]));
        return Some(finding.fix(on_host(host, "turn MIG off", [turn_off])));
    }
    let has_access =
        host.devices.nodes.iter().flatten().any(|node| node.path.starts_with("/dev/nvidia-caps/"));
    let line = format!("has {}, and this container was given none", count(instances, "instance"));
    let summary = "create the container again with one of the instances that this command lists, not a whole GPU";
    let fix = on_host(host, summary, [Step::run(["nvidia-smi", "-L"])]);
    (host.context.container.is_some() && !has_access).then(|| finding.detail("host", line).fix(fix))
}
