//! `missing-symbol-version`: a symbol version that a consumer requires, and its provider lacks.

use itertools::Itertools;
use serde::Serialize;

use crate::checks::{Code, Finding, Fix};
use crate::python::torch::releases::Releases;
use crate::stack::survey::linkage::Linkage;
use crate::text::list_first;

#[derive(Serialize)]
struct Evidence {
    versions: Vec<String>,
}

pub fn check(linkage: &Linkage, _: &Releases) -> Option<Finding> {
    let missing = linkage.consumers.iter().flat_map(|consumer| &consumer.missing_versions).unique();
    let versions =
        missing.map(|(version, library)| format!("{version} of {library}")).collect_vec();
    versions.first()?;
    let message =
        format!("{} needs {}, which is not defined there", linkage.title, list_first(&versions, 3));
    let finding =
        Finding::error(Code::MissingSymbolVersion, message).evidence(Evidence { versions });
    Some(finding.fix(Fix::advice("use a newer provider, or rebuild against this one")))
}
