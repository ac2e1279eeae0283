//! The libraries that a process has loaded.

use itertools::Itertools;

use super::evidence::Evidence;
use crate::checks::fault::grouped;
use crate::checks::{Code, Finding, Fix, Severity};
use crate::machine::host::{CopyKind, Host};
use crate::machine::process::{Change, MappedLibrary, RunningProcess};
use crate::source::paths;
use crate::text::{agree, list, some};

pub fn stub(process: &RunningProcess) -> Option<Finding> {
    let stub = process
        .libraries
        .iter()
        .find(|it| it.stem == "libcuda" && it.kind == Some(CopyKind::Stub))?;
    let folder = paths::folder_of(&stub.path).display();
    let finding = Finding::error(
        Code::StubLibrary,
        "it has loaded the toolkit's link stub in place of the driver's libcuda",
    );
    Some(
        about(finding, &[stub])
            .fix(Fix::advice(format!("start it again without {folder} on its search path"))),
    )
}

/// The driver's libraries open each other by their full version, so their loss is the graver.
pub fn changed(process: &RunningProcess) -> Vec<Finding> {
    let changed = process.libraries.iter().filter(|it| it.change.is_some());
    let of_group = |libraries: Vec<&MappedLibrary>| {
        let (first, were) = (libraries[0], agree(libraries.len(), "was", "were"));
        let fate = match first.change {
            Some(Change::Replaced(Some(version))) => format!("replaced by {version}"),
            Some(Change::Replaced(None)) => "replaced".into(),
            _ => "deleted".into(),
        };
        let message = format!(
            "{} {were} {fate} while it was running",
            some(libraries.iter().map(|it| it.name()), 3)
        );
        let (severity, fix) = match first.is_drivers() {
            true => (
                Severity::Error,
                "restart it, or its container; if the kernel module is still the old one, reboot",
            ),
            false => (
                Severity::Warning,
                "restart it: what it loads from now on may be of another release",
            ),
        };
        about(Finding::new(severity, Code::LibraryReplaced, message), &libraries)
            .fix(Fix::advice(fix))
    };
    grouped(changed, |it| !it.is_drivers()).into_iter().map(of_group).collect()
}

pub fn other_than_module(process: &RunningProcess, host: &Host) -> Option<Finding> {
    let libcuda = process.libraries.iter().find(|it| {
        it.stem == "libcuda" && it.kind == Some(CopyKind::Driver) && it.change.is_none()
    })?;
    let (library_version, module_version) = (libcuda.version?, host.driver_version()?);
    // A forward-compatibility copy may be mounted among the driver's own files, and then it works.
    (library_version != module_version && !process.holds_gpu()).then(|| {
        let message = format!(
            "it has loaded libcuda {library_version}, but the kernel module is {module_version}"
        );
        about(Finding::error(Code::DriverMismatch, message), &[libcuda])
            .evidence(Evidence::Module { library_version, module_version })
            .fix(Fix::advice(
                "run `stackcheck host` where it runs, which tells an upgrade from a stray copy",
            ))
    })
}

pub fn loaded_twice(process: &RunningProcess) -> Vec<Finding> {
    let of_copies = |copies: Vec<&MappedLibrary>| {
        let release = |it: &&MappedLibrary| it.version.map_or_else(|| it.name(), String::from);
        let rivals = copies.iter().filter(|it| !it.is_vendored()).map(release).unique().count();
        let severity = if rivals > 1 { Severity::Warning } else { Severity::Note };
        let message = format!(
            "it has {} copies of {}: {}",
            copies.len(),
            copies[0].stem,
            list(copies.iter().map(release))
        );
        let fix = (rivals > 1).then(|| Fix::advice("use builds for one CUDA release; `stackcheck env` or `stackcheck program` shows what asks for each"));
        about(Finding::new(severity, Code::LibraryLoadedTwice, message), &copies).fixes(fix)
    };
    grouped(&process.libraries, |it| &it.stem)
        .into_iter()
        .filter(|copies| copies.len() > 1)
        .map(of_copies)
        .collect()
}

fn about(finding: Finding, libraries: &[&MappedLibrary]) -> Finding {
    let files = libraries.iter().map(|it| paths::text(&it.path)).collect_vec();
    finding.evidence(Evidence::Files { files: &files }).details("loaded", files)
}
