//! Splits `LD_LIBRARY_PATH` and `LD_PRELOAD` as the loader does.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::source::{System, paths};

pub(super) const LIBRARY_PATH_SEPARATORS: &[u8] = b":;";

/// `LD_LIBRARY_PATH` and `LD_PRELOAD`, with the folder that their relative entries start from.
#[derive(Debug, Clone)]
pub struct LoaderVariables {
    pub library_path: OsString,
    pub preload: OsString,
    pub working_dir: PathBuf,
}

impl LoaderVariables {
    pub fn from_system(system: &System) -> Self {
        let variable = |name| system.variables.get(name).unwrap_or_default().to_owned();
        Self {
            library_path: variable("LD_LIBRARY_PATH"),
            preload: variable("LD_PRELOAD"),
            working_dir: system.working_dir.clone(),
        }
    }

    /// Returns the entries of `LD_LIBRARY_PATH` as written. An empty entry is the working folder.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        split(&self.library_path, LIBRARY_PATH_SEPARATORS).filter(|_| !self.library_path.is_empty())
    }

    /// Returns the entries of `LD_PRELOAD` as written.
    pub fn preloads(&self) -> impl Iterator<Item = &Path> {
        split(&self.preload, b": ").filter(|entry| !entry.as_os_str().is_empty())
    }

    pub fn absolute(&self, entry: &Path) -> PathBuf {
        paths::normalise(&self.working_dir.join(entry))
    }
}

pub(super) fn split<'a>(list: &'a OsStr, separators: &'a [u8]) -> impl Iterator<Item = &'a Path> {
    let entries = list.as_bytes().split(|byte| separators.contains(byte));
    entries.map(|entry| Path::new(OsStr::from_bytes(entry)))
}
