//! Loads the standard library's extension modules, such as `_sqlite3`, which need system libraries.

use rayon::prelude::*;

use super::startup::{Startup, WrongOrder};
use crate::native::loader::{Load, SymbolScope};
use crate::python::PythonInstall;
use crate::source::paths;

/// A module of the standard library that fails to load in at least one import order.
#[derive(Debug)]
pub struct StdlibModule {
    pub name: String,
    /// The load in the most favourable import order.
    pub load: Load,
    pub wrong_order: Option<WrongOrder>,
}

pub(super) fn find_failing_modules(
    startup: &Startup,
    installation: &PythonInstall,
) -> Vec<StdlibModule> {
    let library = installation.versioned_name().filter(|_| startup.interpreter.has_program());
    let Some(library) = library else { return Vec::new() };
    let source = &startup.interpreter.loader.system.source;
    let files = source.glob(&installation.base_prefix, &format!("lib/{library}/lib-dynload/*.so"));
    let failing = files.par_iter().filter_map(|path| {
        let name = paths::file_name(path).split('.').next()?.to_owned();
        // Slim images leave Tk out on purpose, and the others are CPython's own tests.
        if name == "_tkinter" || name.starts_with("_test") || name.starts_with("xx") {
            return None;
        }
        let (load, wrong_order) = startup
            .load_in_either_order(|process| process.clone().dlopen(path, None, SymbolScope::Local));
        let fails = !load.errors.is_empty() || wrong_order.is_some();
        fails.then_some(StdlibModule { name, load, wrong_order })
    });
    failing.collect()
}
