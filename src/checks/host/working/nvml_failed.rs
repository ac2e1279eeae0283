//! `nvml-failed`: NVML does not load or initialise, or differs in release from the kernel module.

use serde::Serialize;

use crate::checks::host::shared::with_library;
use crate::checks::{Code, Finding, Fix, Step};
use crate::machine::host::{Host, HostPlatform};
use crate::matrix::result_codes;

#[derive(Serialize)]
struct Evidence {
    nvml_init: Option<i32>,
}

pub fn check(host: &Host) -> Option<Finding> {
    let library = host.libnvml().filter(|_| host.context.platform == HostPlatform::Linux)?;
    let mismatch = library.version.zip(host.driver_version()).filter(|(own, module)| own != module);
    let mismatch =
        mismatch.map(|(own, module)| format!("it is {own}, but the kernel module is {module}"));
    let nvml_init = host.nvml().and_then(|nvml| nvml.init);
    let reason = match (nvml_init, host.nvml()) {
        (Some(0), _) => return None,
        (Some(code), _) => {
            let mismatch = mismatch.map(|mismatch| format!(": {mismatch}")).unwrap_or_default();
            format!("it returned {}{mismatch}", result_codes::nvml_label(code))
        }
        (None, Some(nvml)) => nvml.load_error.clone()?,
        (None, None) => mismatch?,
    };
    let message = "NVML does not work, and nvidia-smi, NCCL and vLLM need it";
    let search = [Step::run(["stackcheck", "lib", "libnvidia-ml.so.1"])];
    let fix = Fix::new("use the copy that came with the loaded driver", search);
    let finding = with_library(Finding::warning(Code::NvmlFailed, message), library);
    Some(finding.detail("why", reason).evidence(Evidence { nvml_init }).fix(fix))
}
