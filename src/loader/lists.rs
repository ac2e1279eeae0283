//! The variables that steer the search, split as the loader splits them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::source::{System, paths};

pub(super) const LIBRARY_PATH_SEPARATORS: &[u8] = b":;";

#[derive(Debug, Clone, Copy)]
pub struct SearchLists<'a> {
    pub library_path: &'a OsStr,
    pub preload: &'a OsStr,
    pub working_dir: &'a Path,
}

impl<'a> SearchLists<'a> {
    pub fn of(system: &'a System) -> Self {
        let variable = |name| system.variables.get(name).unwrap_or_default();
        Self {
            library_path: variable("LD_LIBRARY_PATH"),
            preload: variable("LD_PRELOAD"),
            working_dir: &system.working_dir,
        }
    }

    /// The entries of `LD_LIBRARY_PATH`, as written. An empty one is the working folder.
    pub fn folders(&self) -> impl Iterator<Item = &'a Path> {
        split(self.library_path, LIBRARY_PATH_SEPARATORS)
    }

    /// The entries of `LD_PRELOAD`, as written.
    pub fn preloads(&self) -> impl Iterator<Item = &'a Path> {
        split(self.preload, b": ").filter(|entry| !entry.as_os_str().is_empty())
    }

    pub fn absolute(&self, entry: &Path) -> PathBuf {
        paths::tidy(&self.working_dir.join(entry))
    }
}

pub(super) fn split<'a>(list: &'a OsStr, separators: &'a [u8]) -> impl Iterator<Item = &'a Path> {
    let entries = list.as_bytes().split(|byte| separators.contains(byte));
    entries.map(|entry| Path::new(OsStr::from_bytes(entry)))
}
