//! `driver-library-missing`: the probe found libcuda, and the loader failed to load it.

use serde::Serialize;

use crate::checks::host::fixes::libraries;
use crate::checks::host::shared::missing_libcuda;
use crate::checks::{Code, Finding};
use crate::machine::host::Host;

#[derive(Serialize)]
struct Evidence<'a> {
    load_error: &'a str,
}

pub fn check(host: &Host) -> Option<Finding> {
    let load_error = host.probes.as_ref()?.cuda.as_ref()?.answer.load_error.as_ref()?;
    let finding = Finding::error(Code::DriverLibraryMissing, "libcuda.so.1 does not load");
    let finding = finding.detail("loader", load_error).evidence(Evidence { load_error });
    Some(finding.explains(missing_libcuda()).fixes(libraries::install(host)))
}
