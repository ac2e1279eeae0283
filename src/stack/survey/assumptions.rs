//! Removes the load errors caused by things that are assumed to be present, such as the driver.

use std::collections::BTreeSet;

use dashmap::DashSet;

use crate::matrix::libraries::{is_driver_library, is_driver_symbol};
use crate::native::libtorch;
use crate::native::loader::{Load, LoadError, LoadErrorKind, SearchOutcome, SimulatedProcess};

/// Decides which errors of a load are not the fault of the world.
pub(super) struct Assumptions {
    has_interpreter: bool,
    has_libc: bool,
    has_torch: bool,
    /// The libraries assumed to be present so far. `None` unless the world is partial.
    libraries: Option<DashSet<String>>,
}

impl Assumptions {
    pub fn new(interpreter: &SimulatedProcess, has_torch: bool, is_partial: bool) -> Self {
        Self {
            has_interpreter: interpreter.has_program(),
            has_libc: interpreter.loaded("libc.so.6").is_some(),
            has_torch,
            libraries: is_partial.then(DashSet::new),
        }
    }

    /// Assumes that the driver is present, and also Python's symbols if there is no interpreter.
    pub fn assume_runtime_present(&self, load: Load) -> Load {
        let mut load = assume_driver_present(load);
        if !self.has_interpreter {
            load.retain_symbols(|symbol| !symbol.name.trim_start_matches('_').starts_with("Py"));
        }
        load
    }

    /// In a partial world, assumes that whatever is missing will be installed later. Libraries and
    /// symbols of an already installed torch are never assumed.
    pub fn assume_later_installs(&self, mut load: Load) -> Load {
        let Some(assumed) = &self.libraries else { return load };
        let lacks_torch = !self.has_torch || load.missing_libraries().any(libtorch::is_library);
        if !self.has_libc || load.missing_libraries().next().is_some() {
            load.retain_symbols(|symbol| {
                !lacks_torch && libtorch::is_symbol(symbol.name.as_bytes())
            });
        }
        load.errors.retain(|LoadError { failure, .. }| {
            let LoadErrorKind::Library { name, trail } = failure else { return true };
            let is_damaged =
                trail.iter().any(|tried| matches!(tried.outcome, SearchOutcome::Unusable(_)));
            let is_fault = is_damaged || (self.has_torch && libtorch::is_library(name));
            if !is_fault {
                assumed.insert(name.clone());
            }
            is_fault
        });
        load
    }

    pub fn into_libraries(self) -> Option<BTreeSet<String>> {
        self.libraries.map(BTreeSet::from_iter)
    }
}

/// Removes the errors about the driver's libraries, which the machine checks cover.
pub(super) fn assume_driver_present(mut load: Load) -> Load {
    load.errors.retain(|LoadError { object, failure }| {
        !object.as_ref().is_some_and(|library| is_driver_library(&library.name()))
            && !matches!(failure, LoadErrorKind::Library { name, .. } if is_driver_library(name))
    });
    if load.group.iter().any(|library| library.needed().any(is_driver_library)) {
        load.retain_symbols(|symbol| !is_driver_symbol(&symbol.name));
    }
    load
}
