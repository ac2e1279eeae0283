//! The checks of whether a machine that works will still work after its next boot.

use crate::checks::{Check, Findings, Skipped};
use crate::machine::host::{DriverInstallation, Host, HostPlatform};

checks! {
    fn check_installation(host: &Host, installation: &DriverInstallation) {
        no_driver_after_reboot,
        mismatch_after_reboot,
        vfio_takes_gpus,
        setting_not_saved,
        uvm_not_ready_at_boot,
    }
}

/// Returns whether the machine boots a kernel of its own, with NVIDIA's module.
pub fn applies_to(host: &Host) -> bool {
    host.context.platform == HostPlatform::Linux && host.context.container.is_none()
}

pub fn check(host: &Host) -> Option<Findings> {
    let no_kernel = Skipped::new(Check::NextBoot, "no installed kernel was seen in /lib/modules");
    applies_to(host).then(|| match &host.installation {
        Some(installation) => check_installation(host, installation),
        None => Findings::of(no_kernel),
    })
}
