//! `library-replaced`: the file of a loaded library was replaced or deleted while the process ran.

use super::with_libraries;
use crate::checks::{Code, Finding, Fix, Severity};
use crate::machine::host::Host;
use crate::machine::process::{LibraryChange, MappedLibrary, RunningProcess};
use crate::text::{inflect, list_first};

pub fn check(process: &RunningProcess, _: &Host) -> Vec<Option<Finding>> {
    let changed = process.libraries.iter().filter(|library| library.change.is_some());
    let (from_driver, others): (Vec<_>, Vec<_>) = changed.partition(|it| it.is_driver_library());
    let reboot = "restart it, or its container; if the kernel module is still the old one, reboot";
    let restart = "restart it: what it loads from now on may be of another release";
    // The driver's libraries open each other by their full version, so losing one is an error.
    vec![
        finding(Severity::Error, &from_driver, reboot),
        finding(Severity::Warning, &others, restart),
    ]
}

fn finding(severity: Severity, libraries: &[&MappedLibrary], advice: &str) -> Option<Finding> {
    let change = match libraries.first()?.change {
        Some(LibraryChange::Replaced(Some(version))) => format!("replaced by {version}"),
        Some(LibraryChange::Replaced(None)) => "replaced".into(),
        _ => "deleted".into(),
    };
    let names = list_first(libraries.iter().map(|library| library.name()), 3);
    let were = inflect(libraries.len(), "was", "were");
    let message = format!("{names} {were} {change} while the process was running");
    let finding = Finding::new(severity, Code::LibraryReplaced, message).fix(Fix::advice(advice));
    Some(with_libraries(finding, libraries))
}
