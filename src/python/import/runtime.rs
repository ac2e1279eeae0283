//! What the evaluator needs to know about the environment in which Python would start.

use std::path::{Path, PathBuf};

use super::ModuleCode;

/// An interpreter, as it is before it runs any code.
#[derive(Debug, Clone, Default)]
pub struct Interpreter {
    /// The `11` of Python 3.11.
    pub minor_version: u8,
    /// The architecture, as `uname -m` prints it.
    pub arch: &'static str,
    /// The folder of the standard library, if it was found.
    pub standard_library: Option<PathBuf>,
    /// The rest of `sys.path`. A relative entry stands for folders that are not known.
    pub import_path: Vec<PathBuf>,
    /// The working folder, which `python -m` and `python -c` search too.
    pub working_folder: Option<PathBuf>,
    /// The `(module name, path without an extension)` pairs that editable installs map.
    pub mapped_modules: Vec<(String, PathBuf)>,
    /// The endings of extension modules, in the order in which they are tried.
    pub extension_suffixes: Vec<String>,
    /// The lines of code in each `.pth` file, which Python runs as it starts.
    pub startup_code: Vec<(PathBuf, String)>,
    /// The environment variables. `None` stands for a value that is not to be looked at.
    pub variables: Vec<(String, Option<String>)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    File,
    Folder,
}

/// The evaluator's only access to files, packages and the dynamic loader.
pub trait Runtime: Sync {
    /// Lists a folder. Returns an empty list if there is no such folder, and `None` if its contents
    /// are not known.
    fn list(&self, folder: &Path) -> Option<Vec<(String, FileKind)>>;

    /// Resolves the symlinks in a path.
    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        Some(path.to_owned())
    }

    /// Returns the code of a Python file, or `None` if it is not known.
    fn code(&self, file: &Path) -> Option<ModuleCode>;

    /// Returns the version of an installed distribution.
    fn version(&self, distribution: &str) -> Option<String>;

    /// Returns whether compiled code is known to create a module, or a name in a Python module.
    fn is_made_by_native_code(&self, _dotted_name: &str) -> bool {
        false
    }

    /// Returns whether `dlopen` is known to fail for a file.
    fn fails_to_load(&self, file: &Path) -> bool;
}
