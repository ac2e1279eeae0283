//! The checks of a machine, which `stackcheck host` runs and `stackcheck env` shares.
//!
//! To add a check, write a file with `pub fn check(host: &Host) -> Option<Finding>` and name it in
//! the list below, or in the list of the folder whose condition it shares. [`fixes`] and [`shared`]
//! hold no checks, only what several checks use.

mod engines;
pub(super) mod fixes;
pub mod gpu_count;
mod gpu_xid;
mod launch_skipped;
pub mod next_boot;
pub mod shared;
mod working;

pub use self::cuda_init::check as find_cuda_failure;
use crate::checks::{Code, Finding, Findings, Fix, Severity};
use crate::machine::host::Host;

checks! {
    /// Runs the checks that need nothing but the host.
    fn check_host(host: &Host) {
        incomplete_root,
        probes,
        cuda_init,
        performance,
    }
}

/// The reason for which a machine is checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// One process is about to use the GPUs.
    Process,
    /// The machine itself is the subject, with its containers and its next boot.
    Machine { launch_requested: bool },
}

/// Runs every check of a machine.
pub fn check(host: &Host, purpose: Purpose, expected_gpus: Option<usize>) -> Findings {
    let is_subject = purpose != Purpose::Process;
    let mut findings = check_host(host);
    findings.add(expected_gpus.map(|expected| gpu_count::check(host, expected)));
    // Beside a failure of CUDA, these findings would be noise.
    if find_cuda_failure(host).is_none() {
        findings.add(working::check(host));
        findings.add(is_subject.then(|| next_boot::check(host)));
    }
    findings.add(gpu_xid::check(host, &findings.found));
    findings
        .add(engines::check(host, if is_subject { Severity::Error } else { Severity::Warning }));
    if let Purpose::Machine { launch_requested } = purpose {
        findings.add(launch_skipped::check(host, launch_requested));
    }
    findings
}

/// Returns why CUDA fails on a machine that is the target of a check, and not its subject.
pub fn check_target(host: &Host, label: &str) -> Option<Finding> {
    let is_error = |finding: &Finding| finding.severity == Severity::Error;
    let failed_probe = || probes::check(host).found.into_iter().find(is_error);
    let cause = find_cuda_failure(host).or_else(failed_probe)?;
    // Without a probe, a missing node or library may only be missing from the folder that was read.
    let is_proven = host.probes.is_some()
        || [Code::NoDriver, Code::GpuNotBound, Code::WrongKernelModule, Code::DriverDroppedGpu]
            .contains(&cause.code);
    let severity = if is_proven { Severity::Error } else { Severity::Warning };
    let advice = "fix that machine: `stackcheck host`, run there or on its snapshot, gives the fix";
    let message = format!("on the target {label}, {}", cause.message);
    let mut finding = Finding::new(severity, cause.code, message).confidence(cause.confidence);
    finding.details = cause.details;
    Some(finding.evidence(cause.evidence).fix(Fix::advice(advice)))
}
