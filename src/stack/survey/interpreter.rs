//! Finds why an environment's Python cannot start, apart from the libraries that it links to.

use std::path::{Path, PathBuf};

use crate::native::ObjectReader;
use crate::native::program::{Executable, ExecutableError};
use crate::python::PythonInstall;
use crate::python::inspect::Inspector;
use crate::source::System;

/// The function that CPython's `main` calls: `Py_BytesMain` since Python 3.8, `Py_Main` before.
const CPYTHON_MAINS: [&str; 2] = ["Py_BytesMain", "Py_Main"];
/// The most common compiled-in prefixes, where Python looks last for its standard library.
const COMMON_PREFIXES: [&str; 2] = ["/usr", "/usr/local"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum InterpreterError {
    /// The interpreter is a dangling symlink.
    DanglingSymlink,
    /// The interpreter is a symlink into a folder that this user may not enter.
    PermissionDenied,
    NotExecutable,
    Damaged(ExecutableError),
    /// The dynamic loader named by `PT_INTERP` is missing or unusable.
    NoLoader(PathBuf),
    NoStandardLibrary,
    /// The only standard library is under this prefix, which may not be the compiled-in one.
    UncertainStandardLibrary(PathBuf),
}

pub fn find_error(inspector: &Inspector, installation: &PythonInstall) -> Option<InterpreterError> {
    let source = &inspector.system.source;
    let interpreter = installation.interpreter.as_ref().filter(|_| !installation.is_program)?;
    let Some(executable) = &interpreter.executable else {
        return Some(if interpreter.is_permission_denied {
            InterpreterError::PermissionDenied
        } else {
            InterpreterError::DanglingSymlink
        });
    };
    let object = match Executable::read(inspector, executable) {
        Executable::Damaged(damage) => return Some(InterpreterError::Damaged(damage)),
        Executable::Dynamic(object) => object,
        _ => return None,
    };
    if !source.is_executable(executable) {
        return Some(InterpreterError::NotExecutable);
    }
    let loader = object.interpreter.as_ref()?;
    if !source.is_file(loader) {
        return Some(InterpreterError::NoLoader(loader.clone()));
    }

    // A launcher or another implementation has its own way to find a standard library.
    let uses = |name| object.symbols.defines(name) || object.symbols.has_import(name);
    let is_cpython = CPYTHON_MAINS.into_iter().any(uses);
    let is_copied_into_venv =
        installation.is_virtual && executable.starts_with(&installation.prefix);
    if !is_cpython && !is_copied_into_venv {
        return None;
    }
    if !source.is_executable(loader) || inspector.object(loader).is_err() {
        return Some(InterpreterError::NoLoader(loader.clone()));
    }
    check_standard_library(&inspector.system, installation, executable)
}

/// Searches as CPython does: only in `PYTHONHOME` if set, or else above the base interpreter.
fn check_standard_library(
    system: &System,
    installation: &PythonInstall,
    executable: &Path,
) -> Option<InterpreterError> {
    let name = installation.versioned_name().unwrap_or_else(|| "python3*".into());
    let landmarks = [format!("lib*/{name}/os.py*"), format!("lib*/{}.zip", name.replace('.', ""))];
    let has_library = |prefix: &Path| {
        landmarks.iter().any(|landmark| !system.source.glob(prefix, landmark).is_empty())
    };
    let python_path = system.variables.paths("PYTHONPATH");
    if python_path.iter().any(|folder| system.source.is_dir(folder.join("encodings"))) {
        return None;
    }
    if let Some(home) = system.variables.paths("PYTHONHOME").first() {
        return (!has_library(&system.locate(home))).then_some(InterpreterError::NoStandardLibrary);
    }
    let above = installation.base_prefix.ancestors().chain(executable.ancestors().skip(1));
    if above.filter(|folder| folder.parent().is_some()).any(has_library) {
        return None;
    }
    let fallback = COMMON_PREFIXES.iter().map(Path::new).find(|prefix| has_library(prefix));
    let uncertain =
        fallback.map(|prefix| InterpreterError::UncertainStandardLibrary(prefix.into()));
    uncertain.or(Some(InterpreterError::NoStandardLibrary))
}
