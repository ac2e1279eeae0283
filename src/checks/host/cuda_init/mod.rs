//! Finds the one cause of a failure of `cuInit`. Each file in the list holds one possible cause.
//!
//! A result code has several possible causes, and a broken machine shows several oddities. Only an
//! oddity that can produce the code is blamed for it. If `cuInit` was not called, the first cause
//! that the files prove is reported.

use serde::Serialize;

use super::shared::kernel_log;
use crate::checks::{Code, Finding, Fix, Step};
use crate::machine::host::{Host, HostPlatform};
use crate::matrix::result_codes;

pub struct PossibleCause {
    /// Completes "ruled out: ...".
    name: &'static str,
    /// The results of `cuInit` that this cause can produce.
    results: &'static [i32],
    /// Returns whether the evidence that would show this cause was collected.
    can_check: fn(&Host) -> bool,
    check: fn(&Host) -> Option<Finding>,
}

/// Declares a module for each listed file, and collects the `CAUSE` of each, in order.
macro_rules! causes {
    ($($file:ident,)*) => {
        $(pub(in crate::checks) mod $file;)*
        const CAUSES: &[PossibleCause] = &[$($file::CAUSE),*];
    };
}

// The order is from the bottom of the stack up, so that a cause comes before its effects.
causes! {
    stub_library,
    no_windows_driver,
    linux_libcuda_on_wsl,
    jetson_permission,
    module_not_loaded,
    container_without_gpu,
    libcuda_missing,
    no_supported_gpu,
    gpu_not_bound,
    control_node,
    driver_mismatch,
    uvm_not_loaded,
    uvm_node,
    gpu_nodes,
    all_gpus_hidden,
    mig_without_instance,
    hmm_init_failed,
    // These are inferred from the result alone, so they come last.
    sandbox_blocks_cuda,
    fabric_not_ready,
    libcuda_rejected,
    uvm_broken,
}

#[derive(Serialize)]
struct Evidence<'a> {
    cuinit: i32,
    cuinit_name: Option<&'a str>,
    nvml_init: Option<i32>,
    ruled_out: Vec<&'a str>,
}

/// Returns why CUDA does not initialise, or `None` if nothing shows that it fails.
pub fn check(host: &Host) -> Option<Finding> {
    let mut causes = CAUSES.iter().filter(|cause| (cause.can_check)(host));
    let result = match host.cuda_init() {
        None if host.cuda().is_none() => return causes.find_map(|cause| (cause.check)(host)),
        // If libcuda was tried and gave no result, the failure of the probe is the finding.
        None | Some(0) => return None,
        Some(result) => result,
    };
    let mut ruled_out = Vec::new();
    let finding = causes.filter(|cause| cause.results.contains(&result)).find_map(|cause| {
        let finding = (cause.check)(host);
        ruled_out.extend(finding.is_none().then_some(cause.name));
        finding
    });
    let known = result_codes::cuda(result);
    let cuinit_name = known.map(|known| known.name.as_str());
    let nvml_init = host.nvml().and_then(|nvml| nvml.init);
    let nvml_line = nvml_init.map(|code| match code {
        0 => "works, so nvidia-smi looks healthy although CUDA does not work".into(),
        code => format!("returned {}", result_codes::nvml_label(code)),
    });
    let finding = finding
        .unwrap_or_else(|| unknown_cause(host, result))
        .detail("cuInit", format!("returned {}", result_codes::cuda_label(result)))
        .details("", known.map(|known| known.meaning.clone()))
        .details("libcuda", host.libcuda().map(|library| library.path.clone()))
        .details("NVML", nvml_line)
        .details("ruled out", ruled_out.iter().map(ToString::to_string));
    Some(finding.evidence(Evidence { cuinit: result, cuinit_name, nvml_init, ruled_out }))
}

fn unknown_cause(host: &Host, result: i32) -> Finding {
    let message = format!("cuInit fails with {}", result_codes::cuda_label(result));
    let finding = Finding::error(Code::CudaInitFailed, message);
    if kernel_log::has_failure(host) {
        return kernel_log::explain(host, finding, None);
    }
    let logs = [
        Step::run_as_root(["dmesg", "--level=err,warn"]),
        Step::run(["env", "CUDA_LOG_FILE=stderr", "stackcheck", "host", "--verbose"]),
    ];
    finding.fix(Fix::new("no known cause fits: read what the kernel and libcuda log", logs))
}

fn is_linux(host: &Host) -> bool {
    host.context.platform == HostPlatform::Linux
}

fn is_wsl(host: &Host) -> bool {
    host.context.platform == HostPlatform::Wsl
}

fn was_called(host: &Host) -> bool {
    host.cuda_init().is_some()
}

fn knows_cards(host: &Host) -> bool {
    is_linux(host) && !host.pci.cards.is_empty()
}

fn knows_nodes(host: &Host) -> bool {
    is_linux(host) && host.devices.nodes.is_some()
}
