//! The interpreter's own extension modules, such as `_sqlite3`, which link to the system's libraries.

use rayon::prelude::*;

use super::startup::{Startup, WrongOrder};
use crate::native::loader::{Load, Process, Scope};
use crate::python::Installation;
use crate::source::paths;

/// A module of the standard library that does not load, or not in every order.
#[derive(Debug)]
pub struct StandardModule {
    pub name: String,
    /// In the order that suits it best.
    pub load: Load,
    pub wrong_order: Option<WrongOrder>,
}

pub(super) fn troubled(startup: &Startup, installation: &Installation) -> Vec<StandardModule> {
    let Some(library) = installation.library_name().filter(|_| startup.interpreter.has_program())
    else {
        return Vec::new();
    };
    let source = &startup.interpreter.loader.system.source;
    let files = source.glob(&installation.base_prefix, &format!("lib/{library}/lib-dynload/*.so"));
    let troubled = files.par_iter().filter_map(|path| {
        let name = paths::file_name(path).split('.').next()?.to_owned();
        // Slim images leave Tk out on purpose, and the others are CPython's own tests.
        if name == "_tkinter" || name.starts_with("_test") || name.starts_with("xx") {
            return None;
        }
        let (load, wrong_order) = startup
            .in_either_order(|process: &Process| process.clone().open(path, None, Scope::Local));
        (!load.errors.is_empty() || wrong_order.is_some()).then_some(StandardModule {
            name,
            load,
            wrong_order,
        })
    });
    troubled.collect()
}
