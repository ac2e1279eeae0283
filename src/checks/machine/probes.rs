//! What became of the probes themselves: not run, crashed or hung.

use super::evidence::Evidence;
use super::libraries::explains_libcuda;
use super::library_fixes::install_libraries;
use super::remedies::on_host;
use crate::checks::{Check, Code, Finding, Fix, Severity, Step};
use crate::machine::host::Host;
use crate::machine::probes::Probed;
use crate::machine::probes::child::Ending;
use crate::report::Report;

pub(super) fn check(host: &Host, report: &mut Report) {
    if host.devices.nodes.is_none() {
        report.skip(Check::Devices, "the root folder has no /dev");
    }
    if host.libraries.is_none() {
        report.skip(Check::DriverVersion, "the root folder has no libraries to compare");
    }
    let Some(probes) = &host.probes else {
        for check in [Check::CudaInit, Check::Nvml, Check::DeviceRules] {
            report.skip(check, "no probe runs on a root folder");
        }
        return;
    };
    if let Some(nodes) = &probes.nodes {
        fate(host, nodes, Check::DeviceRules, report);
    }
    match &probes.nvml {
        Some(nvml) => fate(host, nvml, Check::Nvml, report),
        None => report.skip(Check::Nvml, "there is no libnvidia-ml.so.1"),
    }
    let Some(cuda) = &probes.cuda else {
        return report.skip(Check::CudaInit, "there is no libcuda.so.1");
    };
    fate(host, cuda, Check::CudaInit, report);
    if let Some(reason) = &cuda.answer.devices_skipped {
        report.skip(Check::Devices, format!("the GPUs were not described: {reason}"));
    }
    if let Some(reason) = &cuda.answer.load_error {
        let finding = Finding::error(Code::DriverLibraryMissing, "libcuda.so.1 does not load");
        let finding =
            finding.detail("loader", reason).evidence(Evidence::LoadError { load_error: reason });
        report.add(explains_libcuda(finding).fixes(install_libraries(host)));
    }
    if cuda.is_complete() && !cuda.stderr.is_empty() {
        let note = Finding::note(Code::DriverLog, "libcuda wrote to standard error");
        report.add(with_stderr(note, &cuda.stderr));
    }
}

fn fate<T>(host: &Host, probe: &Probed<T>, check: Check, report: &mut Report) {
    let Probed { ending, stopped_in, stderr, .. } = probe;
    let code = match ending {
        _ if probe.is_complete() => return,
        Ending::Timeout { .. } => Code::ProbeHung,
        // NVML's failure to start hides no verdict. That of the CUDA probe would read as a pass.
        Ending::NotStarted { .. } if check != Check::CudaInit => {
            return report.skip(check, format!("the probe {ending}"));
        }
        _ => Code::ProbeCrashed,
    };
    // A stuck GPU stops every probe. Say it once, for the one that matters most.
    let cuda = host.probes.as_ref().and_then(|probes| probes.cuda.as_ref());
    if check != Check::CudaInit && cuda.is_some_and(|cuda| !cuda.is_complete()) {
        return report.skip(check, format!("the probe {ending}"));
    }
    let severity = if check == Check::CudaInit { Severity::Error } else { Severity::Warning };
    let place = stopped_in.as_ref().map(|call| format!(", in {call}")).unwrap_or_default();
    let library = match check {
        Check::CudaInit => host.libcuda(),
        Check::Nvml => host.libnvml(),
        _ => None,
    };
    let finding = Finding::new(severity, code, format!("the probe {ending}{place}"))
        .details("library", library.map(|library| library.path.clone()))
        .evidence(Evidence::Probe { ending, call: stopped_in.as_deref() })
        .fixes(fixes_for(host, ending));
    report.add(with_stderr(finding, stderr));
}

fn fixes_for(host: &Host, ending: &Ending) -> Vec<Fix> {
    let log = Step::run_as_root(["sh", "-c", "dmesg | grep -e NVRM -e segfault"]);
    let log = on_host(host, "read the kernel's log; a GPU that is stuck needs a reboot", [log]);
    match ending {
        // The driver was never reached.
        Ending::NotStarted { .. } => {
            vec![Fix::advice("run where a child process can start, with /proc and /dev mounted")]
        }
        Ending::Timeout { .. } => vec![log],
        _ => [log].into_iter().chain(install_libraries(host)).collect(),
    }
}

fn with_stderr(finding: Finding, stderr: &str) -> Finding {
    let lines = stderr.lines().filter(|line| !line.is_empty()).map(str::to_owned);
    finding.details("stderr", lines).evidence(Evidence::Stderr { stderr })
}
