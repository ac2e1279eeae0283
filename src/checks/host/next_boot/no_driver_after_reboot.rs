//! `no-driver-after-reboot`: the kernel that boots next will not load the `nvidia` module.

use crate::checks::host::shared::LoadBlocker;
use crate::checks::{Code, Finding, Severity};
use crate::machine::host::{DriverInstallation, Host, ModuleBuilder};

pub fn check(host: &Host, installation: &DriverInstallation) -> Option<Finding> {
    let next = installation.next_boot_kernel()?;
    let blocker = LoadBlocker::find(host, next)?;
    let prefix = "after a reboot there will be no driver: ";
    let finding = blocker.to_finding(Severity::Warning, Code::NoDriverAfterReboot, prefix);
    // Whatever loaded this module, such as a driver container, did not take it from /lib/modules.
    let comes_from_elsewhere = installation.kernels_with_module().next().is_none()
        && host.running_kernel().is_some_and(|kernel| kernel.is_bootable);
    Some(match installation.builder {
        None if comes_from_elsewhere => {
            finding.likely().detail("unless", "whatever loaded it this time does so again")
        }
        Some(ModuleBuilder::Akmods { .. }) if next.module.is_none() => {
            finding.likely().detail("unless", "akmods succeeds when it tries again at boot")
        }
        _ => finding,
    })
}
