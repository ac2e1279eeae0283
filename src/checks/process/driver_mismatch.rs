//! `driver-mismatch`: the process has loaded a libcuda of another release than the kernel module.

use serde::Serialize;

use super::with_libraries;
use crate::checks::{Code, Finding, Fix};
use crate::machine::host::{DriverLibraryKind, Host};
use crate::machine::process::RunningProcess;
use crate::version::Version;

#[derive(Serialize)]
struct Evidence {
    library_version: Version,
    module_version: Version,
}

pub fn check(process: &RunningProcess, host: &Host) -> Option<Finding> {
    let mut unchanged = process.libraries.iter().filter(|library| library.change.is_none());
    let libcuda =
        unchanged.find(|it| it.stem == "libcuda" && it.kind == Some(DriverLibraryKind::Driver))?;
    let (loaded, module) = (libcuda.version?, host.driver_version()?);
    let message =
        format!("the process has loaded libcuda {loaded}, but the kernel module is {module}");
    let advice = "run `stackcheck host` where it runs, which tells an upgrade from a stray copy";
    // A forward-compatibility copy may be mounted among the driver's own files, and then it works.
    (loaded != module && !process.has_gpu_open()).then(|| {
        with_libraries(Finding::error(Code::DriverMismatch, message), &[libcuda])
            .evidence(Evidence { library_version: loaded, module_version: module })
            .fix(Fix::advice(advice))
    })
}
