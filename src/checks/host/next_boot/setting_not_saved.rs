//! `setting-not-saved`: HMM was turned off by hand, and a reboot will turn it on again.
//!
//! Nobody turns HMM off by hand unless CUDA fails with it.

use serde::Serialize;

use crate::checks::host::fixes::{disable_hmm, packages};
use crate::checks::{Code, Finding, Fix};
use crate::machine::host::{DriverInstallation, Host, disables_hmm};

#[derive(Serialize)]
struct Evidence<'a> {
    uvm_disable_hmm: Option<&'a String>,
}

pub fn check(host: &Host, installation: &DriverInstallation) -> Option<Finding> {
    let module = host.module.as_ref()?;
    let is_set_by_hand = module.is_hmm_disabled() && module.has_hmm_by_default();
    (is_set_by_hand && !disables_hmm(&installation.modprobe.uvm_options)).then(|| {
        let message = "nvidia_uvm runs with uvm_disable_hmm=1, which a reboot will undo";
        Finding::warning(Code::SettingNotSaved, message)
            .likely()
            .detail("saved", "in no file of modprobe.d, nor on the kernel's command line")
            .detail("so", "if it was set because cuInit returned 3, that will come back")
            .evidence(Evidence { uvm_disable_hmm: module.uvm_parameters.get("uvm_disable_hmm") })
            .fix(Fix::new("save it", [disable_hmm(), packages::rebuild_initramfs(host)]))
    })
}
