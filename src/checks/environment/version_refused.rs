//! `version-refused`: a package checks the version of another as it is imported, and raises.

use serde::Serialize;

use super::import_failure::{change_release, consumer_label, describe, distinct_failures};
use crate::checks::{Code, Finding};
use crate::python::import::{Cause, VersionOwner};
use crate::stack::survey::Survey;

#[derive(Serialize)]
struct Evidence<'a> {
    version: &'a str,
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    let findings = distinct_failures(survey).filter_map(|failure| {
        let Cause::Version { owner, version } = &failure.failure.cause else { return None };
        let refused = match (&failure.provider, owner) {
            (Some(provider), _) => provider.name.clone(),
            (None, VersionOwner::Distribution(name)) => name.clone(),
            (None, VersionOwner::Module(file)) => survey.environment.display_path(file),
        };
        let message = format!("{} refuses {refused} {version}", consumer_label(survey, failure));
        let finding = describe(survey, failure, Code::VersionRefused, message);
        Some(finding.evidence(Evidence { version }).fixes(change_release(
            survey,
            failure,
            "is accepted",
        )))
    });
    findings.collect()
}
