//! `hmm-init-failed`: `nvidia_uvm` fails to set up heterogeneous memory management (HMM).

use serde::Serialize;

use super::{PossibleCause, is_linux, was_called};
use crate::checks::host::fixes::{self, on_host};
use crate::checks::{Code, Finding};
use crate::machine::host::{Flavour, Host};

pub const CAUSE: PossibleCause = PossibleCause {
    name: "HMM",
    results: &[3],
    // No file shows this failure, so it is suspected only once `cuInit` has failed.
    can_check: |host| is_linux(host) && was_called(host),
    check,
};

#[derive(Serialize)]
struct Evidence<'a> {
    uvm_disable_hmm: Option<&'a String>,
}

fn check(host: &Host) -> Option<Finding> {
    let module = host.module.clone().unwrap_or_default();
    let setting = module.uvm_parameters.get("uvm_disable_hmm");
    let steps = [fixes::disable_hmm()].into_iter().chain(fixes::reload_uvm(host));
    let warning = "the reload may move nvidia-uvm's major: `stackcheck lxc` shows what that breaks";
    (module.flavour != Some(Flavour::Proprietary) && !module.is_hmm_disabled()).then(|| {
        let summary = "stop what uses the GPUs, and load nvidia_uvm again without HMM";
        Finding::error(Code::HmmInitFailed, "nvidia_uvm fails to set up HMM")
            .likely()
            .detail("module", format!("uvm_disable_hmm is {}", setting.map_or("not set", |it| it)))
            .detail("", "NVIDIA lists this as a known issue on kernels with KASLR")
            .detail("after", warning)
            .evidence(Evidence { uvm_disable_hmm: setting })
            .fix(on_host(host, summary, steps))
            .fix(on_host(host, "boot with `nokaslr`, which weakens the kernel's defences", []))
    })
}
