//! `unusable-library`: a file that was given to `abi` and could not be parsed.

use serde::Serialize;

use crate::checks::{Code, Finding, Fix, Severity};
use crate::native::elf::ElfError;

#[derive(Serialize)]
struct Evidence<'a> {
    file: &'a str,
}

pub fn check(files: &[(String, ElfError)]) -> Vec<Finding> {
    let findings = files.iter().map(|(file, error)| {
        // A file that is simply no library for this machine is not damaged.
        let (severity, advice) = match error {
            ElfError::UnsupportedClass | ElfError::NotDynamic | ElfError::NotElf => {
                (Severity::Note, None)
            }
            ElfError::Unreadable(..) => (Severity::Error, Some("make the file readable")),
            _ => (Severity::Error, Some("download, build or install it again")),
        };
        Finding::new(severity, Code::UnusableLibrary, format!("{file} was not checked: {error}"))
            .evidence(Evidence { file })
            .fixes(advice.map(Fix::advice))
    });
    findings.collect()
}
