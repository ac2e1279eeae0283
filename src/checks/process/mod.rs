//! The checks of a running process, which `stackcheck process` runs.

use serde::Serialize;

use crate::checks::Finding;
use crate::machine::host::Host;
use crate::machine::process::{MappedLibrary, RunningProcess};
use crate::source::paths;

checks! {
    pub fn check(process: &RunningProcess, host: &Host) {
        stub_library,
        library_replaced,
        driver_mismatch,
        library_loaded_twice,
        device_nodes,
        no_gpu_open,
        not_checked,
    }
}

#[derive(Serialize)]
struct Files<'a> {
    files: &'a [String],
}

/// Adds the paths of loaded libraries to the details and the evidence.
fn with_libraries(finding: Finding, libraries: &[&MappedLibrary]) -> Finding {
    let files: Vec<_> = libraries.iter().map(|library| paths::text(&library.path)).collect();
    finding.evidence(Files { files: &files }).details("loaded", files)
}
