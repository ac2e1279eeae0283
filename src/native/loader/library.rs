//! What a search comes upon: a library, or the reason why a place has none.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::native::elf::{ElfError, Object};
use crate::source::{FileId, paths};

/// An object in a process, with how it got there.
#[derive(Debug)]
pub struct Library {
    pub path: PathBuf,
    pub id: FileId,
    pub rule: Rule,
    /// Private, because looking a symbol up may read the file. `Loader::tables` lends it.
    pub(super) object: Arc<Object>,
}

/// Why the loader looked in a place.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Rule {
    /// It was asked for by path.
    Path,
    Preload,
    /// The `DT_RPATH` of this object.
    Rpath(PathBuf),
    LibraryPath,
    /// The `DT_RUNPATH` of this object.
    Runpath(PathBuf),
    Cache,
    DefaultFolder,
}

/// One place in a search.
#[derive(Debug, Clone)]
pub struct Attempt {
    pub path: PathBuf,
    pub rule: Rule,
    pub outcome: Outcome,
}

/// What the loader makes of one place.
#[derive(Debug, Clone)]
pub enum Outcome {
    Found(Arc<Library>),
    Absent,
    /// A link to this path, which does not exist.
    Dangling(PathBuf),
    /// Built for another class or machine.
    Foreign,
    /// The file is there, but this user may not read it.
    Denied,
    /// This user may not enter the folder, so the file may or may not be there.
    Unreachable,
    /// The loader gives up here, without trying further places.
    Unusable(ElfError),
}

impl Library {
    /// The name by which others ask for it.
    pub fn name(&self) -> String {
        let name = self.object.soname.as_deref().or(self.path.file_name());
        name.unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn needed(&self) -> impl Iterator<Item = &str> {
        self.object.needed_names()
    }

    pub fn defines(&self, symbol: &str) -> bool {
        self.object.symbols.defines(symbol)
    }

    pub fn is_program(&self) -> bool {
        self.object.is_program
    }
}

impl Outcome {
    pub fn ends_search(&self) -> bool {
        matches!(self, Self::Found(_) | Self::Unusable(_))
    }
}

impl Rule {
    pub fn is_run_path(&self) -> bool {
        matches!(self, Self::Rpath(_) | Self::Runpath(_))
    }

    /// A stable name for JSON.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Path => "path",
            Self::Preload => "preload",
            Self::Rpath(_) => "rpath",
            Self::LibraryPath => "ld-library-path",
            Self::Runpath(_) => "runpath",
            Self::Cache => "ld-so-cache",
            Self::DefaultFolder => "default-folder",
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Path => write!(f, "its path"),
            Self::Preload => write!(f, "LD_PRELOAD or /etc/ld.so.preload"),
            Self::Rpath(owner) => write!(f, "DT_RPATH of {}", paths::file_name(owner)),
            Self::LibraryPath => write!(f, "LD_LIBRARY_PATH"),
            Self::Runpath(owner) => write!(f, "DT_RUNPATH of {}", paths::file_name(owner)),
            Self::Cache => write!(f, "/etc/ld.so.cache"),
            Self::DefaultFolder => write!(f, "the default folders"),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Found(_) => write!(f, "found"),
            Self::Absent => write!(f, "not there"),
            Self::Dangling(target) => write!(f, "a dangling link to {}", target.display()),
            Self::Foreign => write!(f, "built for another machine"),
            Self::Denied | Self::Unreachable => write!(f, "permission denied"),
            Self::Unusable(error) => write!(f, "{error}"),
        }
    }
}
