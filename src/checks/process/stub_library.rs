//! `stub-library`: the process has loaded the toolkit's link stub in place of libcuda.

use super::with_libraries;
use crate::checks::{Code, Finding, Fix};
use crate::machine::host::{DriverLibraryKind, Host};
use crate::machine::process::RunningProcess;
use crate::source::paths;

pub fn check(process: &RunningProcess, _: &Host) -> Option<Finding> {
    let mut libraries = process.libraries.iter();
    let stub =
        libraries.find(|it| it.stem == "libcuda" && it.kind == Some(DriverLibraryKind::Stub))?;
    let folder = paths::parent(&stub.path).display();
    let message = "the process has loaded the toolkit's link stub in place of the driver's libcuda";
    let fix = Fix::advice(format!("start it again without {folder} on its search path"));
    Some(with_libraries(Finding::error(Code::StubLibrary, message), &[stub]).fix(fix))
}
