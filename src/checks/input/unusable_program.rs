//! `unusable-library`: an executable in a folder of programs that is damaged or cannot be read.

use crate::checks::{Check, Code, Finding, Findings, Fix};
use crate::native::program::{UnusableProgram, UnusableReason};
use crate::python::inspect::normalise;
use crate::source::paths;

pub fn check(files: &[UnusableProgram]) -> Findings {
    let mut findings = Findings::default();
    for UnusableProgram { path, reason } in files {
        let file = path.display();
        match reason {
            UnusableReason::Damaged(damage) => findings.add(
                Finding::error(Code::UnusableLibrary, format!("{file} cannot be run: {damage}"))
                    .package(&*normalise(&paths::file_name(path)))
                    .at(path, None)
                    .fix(Fix::advice("install or copy it again")),
            ),
            UnusableReason::Unreadable(why) => {
                findings.skip(Check::Files, format!("could not read {file} ({why})"))
            }
        }
    }
    findings
}
