//! The variables that steer the search, split as the loader splits them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::source::{System, paths};

pub(super) const LIBRARY_PATH_SEPARATORS: &[u8] = b":;";

/// `LD_LIBRARY_PATH` and `LD_PRELOAD`, with the folder that their relative entries start from.
#[derive(Debug, Clone)]
pub struct SearchLists {
    pub library_path: OsString,
    pub preload: OsString,
    pub working_dir: PathBuf,
}

impl SearchLists {
    pub fn of(system: &System) -> Self {
        let variable = |name| system.variables.get(name).unwrap_or_default().to_owned();
        Self {
            library_path: variable("LD_LIBRARY_PATH"),
            preload: variable("LD_PRELOAD"),
            working_dir: system.working_dir.clone(),
        }
    }

    /// The entries of `LD_LIBRARY_PATH`, as written. An empty one is the working folder.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        split(&self.library_path, LIBRARY_PATH_SEPARATORS).filter(|_| !self.library_path.is_empty())
    }

    /// The entries of `LD_PRELOAD`, as written.
    pub fn preloads(&self) -> impl Iterator<Item = &Path> {
        split(&self.preload, b": ").filter(|entry| !entry.as_os_str().is_empty())
    }

    pub fn absolute(&self, entry: &Path) -> PathBuf {
        paths::tidy(&self.working_dir.join(entry))
    }
}

pub(super) fn split<'a>(list: &'a OsStr, separators: &'a [u8]) -> impl Iterator<Item = &'a Path> {
    let entries = list.as_bytes().split(|byte| separators.contains(byte));
    entries.map(|entry| Path::new(OsStr::from_bytes(entry)))
}
