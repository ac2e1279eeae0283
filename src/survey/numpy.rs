//! Finds modules built for NumPy 1, by the name under which they import NumPy's C API.

use memchr::memmem;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{Status, Surveyed};
use crate::elf::sections;
use crate::python::Environment;
use crate::source::Source;

pub(super) fn mark_modules_for_numpy_1(
    source: &Source,
    environment: &Environment,
    objects: &mut [Surveyed],
) {
    let numpy = environment.packages.get("numpy").and_then(|numpy| numpy.parsed_version());
    if numpy.is_none_or(|version| version.release()[0] < 2) {
        return;
    }
    let mut by_package: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for object in objects.iter_mut().filter(|object| may_use_numpy(object)) {
        by_package.entry(&object.file.package_folder).or_default().push(object);
    }
    by_package.into_par_iter().for_each(|(_, modules)| {
        // One wheel is built against one NumPy, so the first module for NumPy 2 clears the rest.
        for module in modules {
            match built_for_numpy_1(source, module) {
                Some(true) => module.needs_numpy_1 = true,
                Some(false) => break,
                None => {}
            }
        }
    });
}

/// The API arrives in a capsule from an import, so a file without these calls cannot use it.
fn may_use_numpy(object: &Surveyed) -> bool {
    let calls = |function: &[u8]| {
        object.object.iter().any(|it| it.symbols.imports().any(|import| import.name == function))
    };
    matches!(object.status, Status::Loaded(_) | Status::Dependency)
        && object.file.top_level() != "numpy"
        && calls(b"PyCapsule_GetPointer")
        && calls(b"PyImport_ImportModule")
}

/// `None` if it does not use the C API.
fn built_for_numpy_1(source: &Source, object: &Surveyed) -> Option<bool> {
    /// Compilers put strings before the tables that make a section larger than this.
    const SCANNED: u64 = 4 << 20;
    let blob = source.open(&object.file.path).ok()?;
    let section = sections::find(&blob, ".rodata").ok()??;
    let strings = blob.read(section.start, (section.end - section.start).min(SCANNED)).ok()?;
    let holds = |text: &[u8]| memmem::find(&strings, text).is_some();
    if holds(b"numpy._core") {
        return Some(false);
    }
    // Old pybind11 names `numpy.core.multiarray` too, and touches it only when given an array.
    let checks_abi_at_import =
        holds(b"numpy.core.multiarray") && holds(b"compiled against ABI version");
    (holds(b"numpy.core._multiarray_umath") || checks_abi_at_import).then_some(true)
}
