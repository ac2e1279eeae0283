//! What keeps an environment's Python from starting, apart from the libraries that it links to.

use std::path::{Path, PathBuf};

use crate::native::ObjectReader;
use crate::native::program::{Damage, Executable};
use crate::python::Installation;
use crate::python::inspect::Inspector;
use crate::source::System;

/// The function that CPython's own `main` calls, since Python 3.8 and before it.
const CPYTHON_MAINS: [&str; 2] = ["Py_BytesMain", "Py_Main"];
/// The prefixes that are most often compiled into a Python, which it falls back on.
const USUAL_PREFIXES: [&str; 2] = ["/usr", "/usr/local"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Defect {
    /// Its links lead nowhere.
    Gone,
    /// Its links lead into a folder that this user may not enter.
    Forbidden,
    NotExecutable,
    Damaged(Damage),
    /// The ELF interpreter that it names is absent or unusable.
    NoLoader(PathBuf),
    NoStandardLibrary,
    /// The only standard library is under this prefix, which may or may not be compiled into it.
    UncertainStandardLibrary(PathBuf),
}

pub fn defect(inspector: &Inspector, installation: &Installation) -> Option<Defect> {
    let source = &inspector.system.source;
    let interpreter = installation.interpreter.as_ref().filter(|_| !installation.is_program)?;
    let Some(executable) = &interpreter.executable else {
        return Some(if interpreter.is_forbidden { Defect::Forbidden } else { Defect::Gone });
    };
    let object = match Executable::read(inspector, executable) {
        Executable::Damaged(damage) => return Some(Defect::Damaged(damage)),
        Executable::Dynamic(object) => object,
        _ => return None,
    };
    if !source.may_run(executable) {
        return Some(Defect::NotExecutable);
    }
    let loader = object.interpreter.as_ref()?;
    if !source.is_file(loader) {
        return Some(Defect::NoLoader(loader.clone()));
    }

    // A launcher or another implementation has its own way to find a standard library.
    let is_cpython =
        CPYTHON_MAINS.iter().any(|it| object.symbols.defines(it) || object.symbols.refers_to(it));
    let is_venvs_copy = installation.is_virtual && executable.starts_with(&installation.prefix);
    if !is_cpython && !is_venvs_copy {
        return None;
    }
    if !source.may_run(loader) || inspector.object(loader).is_err() {
        return Some(Defect::NoLoader(loader.clone()));
    }
    standard_library_defect(&inspector.system, installation, executable)
}

/// Searches as CPython does: in `PYTHONHOME` alone, or else upwards from the base interpreter.
fn standard_library_defect(
    system: &System,
    installation: &Installation,
    executable: &Path,
) -> Option<Defect> {
    let name = installation.library_name().unwrap_or_else(|| "python3*".into());
    let landmarks = [format!("lib*/{name}/os.py*"), format!("lib*/{}.zip", name.replace('.', ""))];
    let has_library = |prefix: &Path| {
        landmarks.iter().any(|landmark| !system.source.glob(prefix, landmark).is_empty())
    };
    let python_path = system.variables.paths("PYTHONPATH");
    if python_path.iter().any(|folder| system.source.is_dir(folder.join("encodings"))) {
        return None;
    }
    if let Some(home) = system.variables.paths("PYTHONHOME").first() {
        return (!has_library(&system.locate(home))).then_some(Defect::NoStandardLibrary);
    }
    let above = installation.base_prefix.ancestors().chain(executable.ancestors().skip(1));
    if above.filter(|folder| folder.parent().is_some()).any(has_library) {
        return None;
    }
    let fallback = USUAL_PREFIXES.iter().map(Path::new).find(|prefix| has_library(prefix));
    Some(
        fallback
            .map_or(Defect::NoStandardLibrary, |it| Defect::UncertainStandardLibrary(it.into())),
    )
}
