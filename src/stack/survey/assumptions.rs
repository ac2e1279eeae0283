//! What counts as present although the world does not hold it.

use std::collections::BTreeSet;

use dashmap::DashSet;

use crate::matrix::libraries::{is_driver_library, is_driver_symbol};
use crate::native::libtorch;
use crate::native::loader::{Failure, Load, LoadError, Outcome, Process};

/// Drops from a load the failures that are no fault of the world's.
pub(super) struct Assumptions {
    has_interpreter: bool,
    has_libc: bool,
    has_torch: bool,
    /// For a partial world, the libraries that have been taken on trust so far.
    libraries: Option<DashSet<String>>,
}

impl Assumptions {
    pub fn new(interpreter: &Process, has_torch: bool, is_partial: bool) -> Self {
        Self {
            has_interpreter: interpreter.has_program(),
            has_libc: interpreter.loaded("libc.so.6").is_some(),
            has_torch,
            libraries: is_partial.then(DashSet::new),
        }
    }

    /// The driver's libraries and, without an interpreter, Python's own symbols.
    pub fn grant_runtime(&self, load: Load) -> Load {
        let mut load = grant_driver(load);
        if !self.has_interpreter {
            load.retain_symbols(|symbol| !symbol.name.trim_start_matches('_').starts_with("Py"));
        }
        load
    }

    /// For a partial world, whatever is still to be installed. That is never a part of a torch
    /// which is there already.
    pub fn grant_the_rest(&self, mut load: Load) -> Load {
        let Some(assumed) = &self.libraries else { return load };
        let lacks_torch = !self.has_torch || load.missing_libraries().any(libtorch::is_library);
        if !self.has_libc || load.missing_libraries().next().is_some() {
            load.retain_symbols(|symbol| !lacks_torch && libtorch::owns(symbol.name.as_bytes()));
        }
        load.errors.retain(|LoadError { failure, .. }| {
            let Failure::Library { name, trail } = failure else { return true };
            let is_damaged =
                trail.iter().any(|place| matches!(place.outcome, Outcome::Unusable(_)));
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

/// The driver's libraries belong to the machine, and the machine's checks judge them.
pub(super) fn grant_driver(mut load: Load) -> Load {
    load.errors.retain(|LoadError { object, failure }| {
        !object.as_ref().is_some_and(|library| is_driver_library(&library.name()))
            && !matches!(failure, Failure::Library { name, .. } if is_driver_library(name))
    });
    if load.group.iter().any(|library| library.needed().any(is_driver_library)) {
        load.retain_symbols(|symbol| !is_driver_symbol(&symbol.name));
    }
    load
}
