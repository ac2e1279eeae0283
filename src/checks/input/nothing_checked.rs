//! `nothing-checked`: an environment or an image with nothing in it, for which a pass would mean nothing.

use crate::checks::{Code, Finding, Findings, Fix};
use crate::stack::survey::Survey;

/// An environment whose interpreter is broken is reported as that instead.
pub fn environment(survey: &Survey, findings: &Findings) -> Option<Finding> {
    let is_broken = findings.found.iter().any(|finding| finding.code == Code::BrokenInterpreter);
    (survey.environment.is_empty() && !is_broken).then(|| {
        Finding::error(
            Code::NothingChecked,
            "no package is installed in it, so nothing was checked",
        )
        .fix(Fix::advice("install its packages first, or name the environment that has them"))
    })
}

pub fn image() -> Finding {
    let advice = "name one with --env or --program; for a base image, waive nothing-checked";
    Finding::error(
        Code::NothingChecked,
        "no Python environment and no CUDA program was found in it",
    )
    .fix(Fix::advice(advice))
}
