//! The checks of `stackcheck abi`, which binds some binaries against the given libraries alone.

mod consumers;
mod nothing_linked;
pub mod unparsed_file;

use crate::checks::{Finding, Findings, Severity};
use crate::python::torch::releases::Releases;
use crate::stack::survey::linkage::Linkage;

checks! {
    fn check_bindings(linkage: &Linkage, releases: &Releases) {
        other_processor,
        cpu_only_torch,
        missing_symbol,
        missing_symbol_version,
    }
}

/// `unparsed` are the findings about the consumer's own files.
pub fn check(linkage: &Linkage, releases: &Releases, unparsed: Vec<Finding>) -> Findings {
    let mut findings = Findings::of(unparsed);
    findings.add(unparsed_file::check(&linkage.unusable_providers));
    findings.add(check_bindings(linkage, releases));
    if findings.found.iter().all(|finding| finding.severity < Severity::Error) {
        findings.add(nothing_linked::check(linkage));
    }
    findings
}
