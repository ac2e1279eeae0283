//! `stub-library`: the toolkit's link stub is loaded in place of the driver's libcuda.

use super::PossibleCause;
use crate::checks::host::fixes::libraries;
use crate::checks::host::shared::with_library;
use crate::checks::{Code, Finding};
use crate::machine::host::Host;

const CUDA_ERROR_STUB_LIBRARY: i32 = 34;

pub const CAUSE: PossibleCause = PossibleCause {
    name: "a stub libcuda",
    results: &[CUDA_ERROR_STUB_LIBRARY],
    can_check: |host| host.libcuda().is_some(),
    check,
};

fn check(host: &Host) -> Option<Finding> {
    let reports_stub = host.cuda_init() == Some(CUDA_ERROR_STUB_LIBRARY);
    let library = host.libcuda().filter(|library| library.is_stub || reports_stub)?;
    let message = "the toolkit's link stub is loaded in place of the driver's libcuda";
    let finding = with_library(Finding::error(Code::StubLibrary, message), library);
    Some(finding.fixes(libraries::bypass(host, library)))
}
