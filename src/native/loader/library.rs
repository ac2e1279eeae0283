//! The results of a library search: the library that was found, or why a path was rejected.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::native::elf::{ElfError, Object};
use crate::source::{FileId, paths};

/// A loaded object, and how the loader found it.
#[derive(Debug)]
pub struct Library {
    pub path: PathBuf,
    pub id: FileId,
    pub rule: SearchRule,
    /// Private, because a symbol lookup may read the file. `Loader::object` gives access to it.
    pub(super) object: Arc<Object>,
}

/// The rule that made the loader try a path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SearchRule {
    /// The library was requested by its path.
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

/// One path that the loader tried.
#[derive(Debug, Clone)]
pub struct SearchAttempt {
    pub path: PathBuf,
    pub rule: SearchRule,
    pub outcome: SearchOutcome,
}

/// What the loader found at one path.
#[derive(Debug, Clone)]
pub enum SearchOutcome {
    Found(Arc<Library>),
    NotFound,
    /// A symlink to this path, which does not exist.
    Dangling(PathBuf),
    /// A file built for another ELF class or CPU architecture.
    WrongArch,
    /// The file is there, but this user may not read it.
    FileDenied,
    /// This user may not enter the folder, so the file may or may not be there.
    FolderDenied,
    /// A file that cannot be loaded. The loader stops here, without trying other paths.
    Unusable(ElfError),
}

impl Library {
    /// Returns the SONAME, or else the file name.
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

impl SearchOutcome {
    pub fn ends_search(&self) -> bool {
        matches!(self, Self::Found(_) | Self::Unusable(_))
    }
}

impl SearchRule {
    pub fn is_rpath_or_runpath(&self) -> bool {
        matches!(self, Self::Rpath(_) | Self::Runpath(_))
    }

    /// Returns the rule's stable name in JSON output.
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

impl fmt::Display for SearchRule {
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

impl fmt::Display for SearchOutcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Found(_) => write!(f, "found"),
            Self::NotFound => write!(f, "not there"),
            Self::Dangling(target) => write!(f, "a dangling link to {}", target.display()),
            Self::WrongArch => write!(f, "built for another machine"),
            Self::FileDenied | Self::FolderDenied => write!(f, "permission denied"),
            Self::Unusable(error) => write!(f, "{error}"),
        }
    }
}
