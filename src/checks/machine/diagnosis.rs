//! Turns the result of `cuInit` and the evidence into one cause.
//!
//! A result code has several possible causes, and a broken machine shows several oddities. Only an
//! oddity that can produce the code is blamed for it. Where `cuInit` was not called, the first
//! fault that the files prove is.

use super::evidence::Evidence;
use super::{absent, driver, fitness, kernel_log, libraries, nodes, visibility};
use crate::checks::{Code, Finding, Fix, Step};
use crate::machine::host::{Host, Platform};
use crate::matrix::result_codes;

struct Suspect {
    /// Completes "ruled out: ...".
    name: &'static str,
    /// The results of `cuInit` that it can produce.
    codes: &'static [i32],
    /// Whether the evidence that would show it was collected.
    can_tell: fn(&Host) -> bool,
    examine: fn(&Host) -> Option<Finding>,
}

const fn suspect(
    name: &'static str,
    codes: &'static [i32],
    can_tell: fn(&Host) -> bool,
    examine: fn(&Host) -> Option<Finding>,
) -> Suspect {
    Suspect { name, codes, can_tell, examine }
}

/// From the bottom of the stack up, so that a cause comes before what follows from it.
const SUSPECTS: &[Suspect] = &[
    suspect("a stub libcuda", &[34], has_libcuda, libraries::stub),
    suspect("no Windows driver", &[100], is_wsl, driver::absent_on_wsl),
    suspect("a Linux libcuda under WSL", &[100], is_wsl, libraries::hides_windows_driver),
    suspect("no access to /dev/nvmap", &[100, 801, 999], is_jetson, nodes::jetson),
    suspect("no kernel module", &[100], is_linux, absent::not_loaded),
    suspect(
        "a container without its GPU",
        &[100],
        lists_nodes_in_container,
        nodes::none_in_container,
    ),
    suspect("no libcuda", &[], lists_libraries, libraries::missing),
    suspect(
        "a GPU that the kernel module cannot drive",
        &[100],
        lists_cards,
        fitness::no_card_suits_module,
    ),
    suspect("GPUs held by another driver", &[100], lists_cards, driver::holds_no_gpu),
    suspect("an unusable /dev/nvidiactl", &[100], lists_nodes, nodes::control),
    suspect("a libcuda of another release", &[803, 804], knows_both_versions, libraries::mismatch),
    suspect("nvidia_uvm not loaded", &[999], lists_majors, nodes::uvm_not_loaded),
    suspect("an unusable /dev/nvidia-uvm", &[3, 304, 999], lists_nodes_with_uvm, nodes::uvm),
    suspect("unusable GPU nodes", &[100, 101, 999], lists_nodes, nodes::gpus),
    suspect("CUDA_VISIBLE_DEVICES", &[100, 101], |_| true, visibility::hides_all),
    suspect("MIG without an instance", &[3, 100], knows_mig_mode, driver::mig_without_instance),
    suspect("HMM", &[3], is_linux, driver::hmm),
];

pub(super) fn primary_cause(host: &Host) -> Option<Finding> {
    let code = host.cuda_init();
    // Without a code from a libcuda that was tried, the probe's own fate is the finding.
    if code == Some(0) || (code.is_none() && host.cuda().is_some()) {
        return None;
    }
    let suspects = SUSPECTS.iter().filter(|suspect| (suspect.can_tell)(host));
    let mut suspects = suspects.filter(|it| code.is_none_or(|code| it.codes.contains(&code)));
    let mut ruled_out = Vec::new();
    let cause = suspects.find_map(|suspect| {
        let finding = (suspect.examine)(host);
        ruled_out.extend(finding.is_none().then_some(suspect.name));
        finding
    });
    let Some(code) = code else { return cause };
    let cause = with_results(cause.unwrap_or_else(|| from_code_alone(host, code)), host, code);
    let lines = ruled_out.iter().map(|name| name.to_string());
    Some(
        cause
            .details("ruled out", lines)
            .evidence(Evidence::RuledOut { ruled_out: ruled_out.clone() }),
    )
}

fn with_results(finding: Finding, host: &Host, code: i32) -> Finding {
    let known = result_codes::cuda(code);
    let nvml = host.nvml().and_then(|nvml| nvml.init);
    let nvml_line = nvml.map(|code| match code {
        0 => "works, so nvidia-smi looks healthy although CUDA does not work".into(),
        code => format!("returned {}", result_codes::nvml_label(code)),
    });
    finding
        .detail("cuInit", format!("returned {}", result_codes::cuda_label(code)))
        .details("", known.map(|known| known.meaning.clone()))
        .details("libcuda", host.libcuda().map(|library| library.path.clone()))
        .details("NVML", nvml_line)
        .evidence(Evidence::CudaInit {
            cuinit: code,
            cuinit_name: known.map(|known| known.name.as_str()),
            nvml_init: nvml,
        })
}

/// For a code that no file accounts for.
fn from_code_alone(host: &Host, code: i32) -> Finding {
    match code {
        304 => driver::sandbox(host),
        802 => driver::fabric(host),
        803 | 804 => libraries::refused(host),
        999 if is_linux(host) => nodes::uvm_broken(host),
        _ => unexplained(host, code),
    }
}

fn unexplained(host: &Host, code: i32) -> Finding {
    let message = format!("cuInit fails with {}", result_codes::cuda_label(code));
    if kernel_log::reason(host).is_some() {
        return kernel_log::explain(host, Finding::error(Code::CudaInitFailed, message), None);
    }
    let logs = [
        Step::run_as_root(["dmesg", "--level=err,warn"]),
        Step::run(["env", "CUDA_LOG_FILE=stderr", "stackcheck", "host", "--verbose"]),
    ];
    Finding::error(Code::CudaInitFailed, message)
        .fix(Fix::new("no known cause fits: read what the kernel and libcuda log", logs))
}

fn is_linux(host: &Host) -> bool {
    host.setting.platform == Platform::Linux
}

fn is_wsl(host: &Host) -> bool {
    host.setting.platform == Platform::Wsl
}

fn is_jetson(host: &Host) -> bool {
    host.setting.platform == Platform::Jetson
}

fn has_libcuda(host: &Host) -> bool {
    host.libcuda().is_some()
}

fn knows_both_versions(host: &Host) -> bool {
    host.driver_version().is_some() && host.libcuda().is_some_and(|it| it.version.is_some())
}

fn knows_mig_mode(host: &Host) -> bool {
    host.nvml().is_some_and(|nvml| !nvml.devices.is_empty())
}

fn lists_libraries(host: &Host) -> bool {
    host.libraries.is_some()
}

fn lists_cards(host: &Host) -> bool {
    is_linux(host) && !host.pci.cards.is_empty()
}

fn lists_majors(host: &Host) -> bool {
    is_linux(host) && !host.devices.majors.is_empty()
}

fn lists_nodes(host: &Host) -> bool {
    is_linux(host) && host.devices.nodes.is_some()
}

fn lists_nodes_with_uvm(host: &Host) -> bool {
    lists_nodes(host) && host.devices.majors.uvm().is_some()
}

fn lists_nodes_in_container(host: &Host) -> bool {
    let has_nvidia_nodes = matches!(host.setting.platform, Platform::Linux | Platform::Gvisor);
    has_nvidia_nodes && host.devices.nodes.is_some() && host.setting.container.is_some()
}
