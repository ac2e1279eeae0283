//! `probe-crashed`, `probe-hung`: a probe did not finish. A probe that could not run is skipped.

use serde::Serialize;

use super::driver_log::with_stderr;
use crate::checks::host::fixes::{libraries, on_host};
use crate::checks::{Check, Code, Finding, Findings, Fix, Severity, Skipped, Step};
use crate::machine::host::Host;
use crate::machine::probes::Probed;
use crate::machine::probes::child::Ending;

#[derive(Serialize)]
struct Evidence<'a> {
    ending: &'a Ending,
    call: Option<&'a str>,
}

pub fn check(host: &Host) -> Findings {
    let mut findings = Findings::default();
    let Some(probes) = &host.probes else { return findings };
    findings.add(probes.nodes.as_ref().map(|nodes| check_probe(host, nodes, Check::DeviceRules)));
    match &probes.nvml {
        Some(nvml) => findings.add(check_probe(host, nvml, Check::Nvml)),
        None => findings.skip(Check::Nvml, "there is no libnvidia-ml.so.1"),
    }
    match &probes.cuda {
        Some(cuda) => findings.add(check_probe(host, cuda, Check::CudaInit)),
        None => findings.skip(Check::CudaInit, "there is no libcuda.so.1"),
    }
    if let Some(reason) = probes.cuda.as_ref().and_then(|it| it.answer.devices_skipped.as_ref()) {
        findings.skip(Check::Devices, format!("the GPUs were not described: {reason}"));
    }
    findings
}

fn check_probe<T>(host: &Host, probe: &Probed<T>, check: Check) -> Findings {
    if probe.is_complete() {
        return Findings::default();
    }
    let Probed { ending, stopped_in, stderr, .. } = probe;
    let cuda = host.probes.as_ref().and_then(|probes| probes.cuda.as_ref());
    // A stuck GPU stops every probe, so only the CUDA probe reports it. That probe is never just
    // skipped, since the run would then read as a pass.
    let is_skipped =
        matches!(ending, Ending::NotStarted { .. }) || cuda.is_some_and(|cuda| !cuda.is_complete());
    let (severity, library) = match check {
        Check::CudaInit => (Severity::Error, host.libcuda()),
        _ if is_skipped => return Findings::of(Skipped::new(check, format!("the probe {ending}"))),
        Check::Nvml => (Severity::Warning, host.libnvml()),
        _ => (Severity::Warning, None),
    };
    let is_hung = matches!(ending, Ending::Timeout { .. });
    let code = if is_hung { Code::ProbeHung } else { Code::ProbeCrashed };
    let in_call = stopped_in.as_ref().map(|call| format!(", in {call}")).unwrap_or_default();
    let finding = Finding::new(severity, code, format!("the probe {ending}{in_call}"))
        .details("library", library.map(|library| library.path.clone()))
        .evidence(Evidence { ending, call: stopped_in.as_deref() })
        .fixes(fixes(host, ending));
    Findings::of(with_stderr(finding, stderr))
}

fn fixes(host: &Host, ending: &Ending) -> Vec<Fix> {
    let log = Step::run_as_root(["sh", "-c", "dmesg | grep -e NVRM -e segfault"]);
    let log = on_host(host, "read the kernel's log; a GPU that is stuck needs a reboot", [log]);
    match ending {
        // The driver was never reached.
        Ending::NotStarted { .. } => {
            vec![Fix::advice("run where a child process can start, with /proc and /dev mounted")]
        }
        Ending::Timeout { .. } => vec![log],
        _ => [vec![log], libraries::install(host)].concat(),
    }
}
