//! A file tree together with the variables and working folder that a process there would inherit.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::{Source, paths};
use crate::error::{AtPath, Error, Result};

#[derive(Debug, Clone)]
pub struct System {
    pub source: Source,
    pub variables: Variables,
    pub working_dir: PathBuf,
}

#[derive(Debug, Clone, Default)]
pub struct Variables(BTreeMap<OsString, OsString>);

impl System {
    /// Opens this machine, or the tree under `root`, with the variables of this process.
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

    /// Creates a system with no variables set and `/` as its working folder.
    pub fn from_source(source: Source) -> Self {
        Self { source, variables: Variables::default(), working_dir: "/".into() }
    }

    pub fn is_live(&self) -> bool {
        matches!(self.source, Source::Live)
    }

    /// Makes a path from the command line absolute. With `--root`, the path may be written as seen
    /// from inside or outside the root.
    pub fn locate(&self, path: &Path) -> PathBuf {
        if let Source::Folder(root) = &self.source
            && let Ok(outside) = std::path::absolute(path)
            && let Ok(inside) = outside.strip_prefix(root)
        {
            return Path::new("/").join(inside);
        }
        self.normalise(&self.working_dir.join(path))
    }

    /// Removes `.` and `..` from `path`, unless symlinks make the result a different file.
    pub fn normalise(&self, path: &Path) -> PathBuf {
        let normalised = paths::normalise(path);
        if normalised.as_os_str() == path.as_os_str() {
            return normalised;
        }
        let id = |path| self.source.metadata(path).map(|found| found.id).ok();
        if id(&normalised) == id(path) { normalised } else { path.to_owned() }
    }

    /// Finds a program on `PATH`.
    pub fn which(&self, program: &str) -> Option<PathBuf> {
        let folders = self.variables.paths("PATH");
        let mut candidates = folders.iter().map(|dir| self.working_dir.join(dir).join(program));
        candidates.find(|path| self.source.is_file(path))
    }
}

impl Variables {
    /// Sets a variable, or unsets it if `value` is `None`.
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

    /// Returns whether a variable is set to a true value, such as `1` or `yes`.
    pub fn is_true(&self, name: &str) -> bool {
        let value = self.text(name).unwrap_or_default().to_lowercase();
        ["1", "true", "t", "yes", "y", "on"].contains(&value.as_str())
    }

    /// Returns a variable's value as a path. An empty variable counts as unset.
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
