//! `check-skipped`: a check that a policy's `require` lists, and that was not made.

use serde::Serialize;

use crate::checks::{Check, Code, Finding, Fix, Skipped};
use crate::machine::target::Target;
use crate::source::Location;

#[derive(Serialize)]
struct Evidence<'a> {
    check: Check,
    reason: &'a str,
}

/// `location` is the entry of `require` that lists `check`.
pub fn check(
    check: Check,
    location: Location,
    skipped: &[Skipped],
    target: &Target,
    expects_gpus: bool,
) -> Option<Finding> {
    let reason_for = |check| Some(skipped.iter().find(|it| it.check == check)?.reason.as_str());
    // A report lists a skipped check, but not every check that depends on it.
    let reason = reason_for(check).or_else(|| match check {
        Check::CudaInit | Check::Nvml | Check::Devices => reason_for(Check::Host),
        Check::DriverSymbols if target.known_driver().is_none() => reason_for(Check::DriverVersion),
        Check::GpuCount if !expects_gpus => Some("the policy sets no `expect-gpus`"),
        _ => None,
    })?;
    let advice = match check {
        Check::SourcePackages => "build a wheel of each, and lock that",
        Check::Hashes => "lock with hashes",
        Check::BaseSystem => "name the base system",
        Check::Command => {
            "start the image's program by its path, from a script that can be followed"
        }
        Check::PythonCode => "name `entries`, or change what the report says was not followed",
        Check::Requirements => "fix the requirements",
        _ => "describe the target more fully",
    };
    let message = format!("the policy requires the check {check}, which was not made");
    let finding = Finding::error(Code::CheckSkipped, message)
        .detail("because", reason)
        .evidence(Evidence { check, reason })
        .fix(Fix::advice(format!("{advice}, or take the check out of `require`")));
    Some(finding.at(location.path.as_ref(), location.line))
}
