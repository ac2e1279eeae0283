//! A file system together with what a process started there would inherit.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::{Source, paths};
use crate::error::{AtPath, Error, Result};

/// A file tree, variables and a working folder.
#[derive(Debug, Clone)]
pub struct System {
    pub source: Source,
    pub variables: Variables,
    pub working_dir: PathBuf,
}

#[derive(Debug, Clone, Default)]
pub struct Variables(BTreeMap<OsString, OsString>);

impl System {
    /// This machine, or what lies under `root`, with this process's variables.
    pub fn open(root: Option<&Path>) -> Result<Self> {
        let variables = env::vars_os().collect();
        let Some(root) = root else {
            let working_dir = env::current_dir().at("the working folder")?;
            return Ok(Self { source: Source::Live, variables, working_dir });
        };
        let folder = fs::canonicalize(root).at(root)?;
        if !folder.is_dir() {
            return Err(Error::invalid(root, "--root takes a folder"));
        }
        Ok(Self { source: Source::Folder(folder), variables, working_dir: "/".into() })
    }

    /// An archive's contents, with no variables set.
    pub fn bare(source: Source) -> Self {
        Self { source, variables: Variables::default(), working_dir: "/".into() }
    }

    pub fn is_live(&self) -> bool {
        matches!(self.source, Source::Live)
    }

    /// Makes a path from the command line absolute. Under `--root` it may be written as seen from
    /// inside the root or from outside.
    pub fn locate(&self, path: &Path) -> PathBuf {
        if let Source::Folder(root) = &self.source
            && let Ok(outside) = std::path::absolute(path)
            && let Ok(inside) = outside.strip_prefix(root)
        {
            return Path::new("/").join(inside);
        }
        self.tidy(&self.working_dir.join(path))
    }

    /// Drops `.` and `..` from a path, keeping the links in it unless that would change its folder.
    pub fn tidy(&self, path: &Path) -> PathBuf {
        let tidied = paths::tidy(path);
        if tidied.as_os_str() == path.as_os_str() {
            return tidied;
        }
        let id = |path| self.source.metadata(path).map(|found| found.id).ok();
        if id(&tidied) == id(path) { tidied } else { path.to_owned() }
    }

    /// Finds a program on `PATH`.
    pub fn which(&self, program: &str) -> Option<PathBuf> {
        let folders = self.variables.paths("PATH");
        let mut candidates = folders.iter().map(|dir| self.working_dir.join(dir).join(program));
        candidates.find(|path| self.source.is_file(path))
    }
}

impl Variables {
    /// Without a value, unsets the variable.
    pub fn set(&mut self, name: &str, value: Option<OsString>) {
        match value {
            Some(value) => self.0.insert(name.into(), value),
            None => self.0.remove(OsStr::new(name)),
        };
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().filter_map(|name| name.to_str())
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).map(|value| value.to_string_lossy().into_owned())
    }

    /// Whether a variable is set to one of the usual words for yes.
    pub fn is_true(&self, name: &str) -> bool {
        let value = self.text(name).unwrap_or_default().to_lowercase();
        ["1", "true", "t", "yes", "y", "on"].contains(&value.as_str())
    }

    /// The path in a variable; an empty variable counts as unset.
    pub fn path(&self, name: &str) -> Option<&Path> {
        self.get(name).filter(|value| !value.is_empty()).map(Path::new)
    }

    pub fn paths(&self, name: &str) -> Vec<PathBuf> {
        self.path(name).map(|list| env::split_paths(list).collect()).unwrap_or_default()
    }
}

impl<K: Into<OsString>, V: Into<OsString>> FromIterator<(K, V)> for Variables {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}
