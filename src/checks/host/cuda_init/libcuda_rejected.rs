//! `driver-mismatch`: `cuInit` reports a mismatch that the file names do not show.

use super::{PossibleCause, was_called};
use crate::checks::host::fixes::libraries;
use crate::checks::host::shared::with_library;
use crate::checks::{Code, Finding};
use crate::machine::host::Host;

pub const CAUSE: PossibleCause = PossibleCause {
    name: "a rejected libcuda",
    results: &[803, 804],
    can_check: was_called,
    check,
};

fn check(host: &Host) -> Option<Finding> {
    let finding = Finding::error(Code::DriverMismatch, "libcuda does not fit the kernel module");
    let Some(library) = host.libcuda() else { return Some(finding) };
    Some(with_library(finding, library).fixes(libraries::match_module(host, library)))
}
