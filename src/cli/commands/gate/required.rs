//! A policy's `require`: the checks that may not be left out.

use serde::Serialize;

use super::subject::Subject;
use super::targets::NamedTarget;
use crate::checks::{Check, Code, Finding, Fix, Skipped};
use crate::cli::commands::target::DescribedMachine;
use crate::cli::policy::Policy;

#[derive(Serialize)]
struct Evidence<'a> {
    check: Check,
    reason: &'a str,
}

pub fn not_made(
    policy: &Policy,
    subject: &Subject,
    target: &NamedTarget,
    skipped: &[Skipped],
) -> Vec<Finding> {
    let owed = policy.document.require.iter().filter(|entry| subject.owes(*entry.get_ref()));
    let findings = owed.filter_map(|entry| {
        let check = *entry.get_ref();
        let reason = why_not_made(check, &target.machine, skipped)?;
        let finding = Finding::error(
            Code::CheckSkipped,
            format!("the policy requires the check {check}, which was not made"),
        )
        .detail("because", reason)
        .evidence(Evidence { check, reason })
        .fix(Fix::advice(format!("{}, or take the check out of `require`", way_to_make(check))));
        Some(Finding { location: Some(policy.location(entry)), ..finding })
    });
    findings.collect()
}

fn way_to_make(check: Check) -> &'static str {
    match check {
        Check::SourcePackages => "build a wheel of each, and lock that",
        Check::Hashes => "lock with hashes",
        Check::BaseSystem => "name the base system",
        Check::Command => {
            "start the image's program by its path, from a script that can be followed"
        }
        Check::Requirements => "fix the requirements",
        _ => "describe the target more fully",
    }
}

/// A report lists a check that was left out, but not each check that depends on it.
fn why_not_made<'a>(
    check: Check,
    machine: &DescribedMachine,
    skipped: &'a [Skipped],
) -> Option<&'a str> {
    let reason_for =
        |check| Some(skipped.iter().find(|skipped| skipped.check == check)?.reason.as_str());
    reason_for(check).or_else(|| match check {
        Check::CudaInit | Check::Nvml | Check::Devices => reason_for(Check::Host),
        Check::DriverSymbols if machine.target.known_driver().is_none() => {
            reason_for(Check::DriverVersion)
        }
        Check::GpuCount if machine.expect_gpus.is_none() => {
            Some("the policy sets no `expect-gpus`")
        }
        _ => None,
    })
}
