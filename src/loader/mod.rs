//! A model of glibc's dynamic loader. [`Loader`] knows a system's files and search rules, and a
//! [`Process`] what one program has loaded. Unlike glibc, the model goes on after a failure, so
//! that a missing library does not hide a missing symbol behind it.
//!
//! Not modelled: running out of static TLS, which depends on the history of the process.

mod bind;
pub mod cache;
pub mod conf;
#[cfg(test)]
mod differential;
mod lists;
mod platform;
mod process;
mod search;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use rayon::prelude::*;
use rustc_hash::FxBuildHasher;

pub use self::bind::MissingSymbol;
use self::cache::Cache;
pub use self::lists::SearchLists;
pub use self::platform::Platform;
pub use self::process::{Failure, Load, Problem, Process, Scope};
pub use self::search::{Attempt, Outcome, Rule};
use crate::elf::{ElfError, Object};
use crate::source::{FileId, System};

type Parsed = Result<Arc<Object>, ElfError>;

#[derive(Debug)]
pub struct Loader<'a> {
    pub system: &'a System,
    pub platform: Platform,
    pub cache: Cache,
    /// Each file is parsed once, whichever thread asks first.
    objects: DashMap<FileId, Arc<OnceLock<Parsed>>, FxBuildHasher>,
    /// The hardware-capability subfolders that exist in each search folder.
    subfolders: DashMap<PathBuf, Arc<[PathBuf]>, FxBuildHasher>,
}

/// An object in a process, with how it got there.
#[derive(Debug)]
pub struct Library {
    pub path: PathBuf,
    pub id: FileId,
    pub object: Arc<Object>,
    pub rule: Rule,
}

impl<'a> Loader<'a> {
    /// The loader that `program` asks for or, without one, the system's.
    pub fn new(system: &'a System, program: Option<&Object>) -> Self {
        let platform = Platform::detect(&system.source, program);
        let cache = system.source.read("/etc/ld.so.cache").unwrap_or_default();
        let cache = Cache::parse(&cache, &platform);
        Self { system, platform, cache, objects: <_>::default(), subfolders: <_>::default() }
    }

    pub fn for_program(system: &'a System, program: Option<&Path>) -> Self {
        let program = program.and_then(|path| Object::read(&system.source.open(path).ok()?).ok());
        Self::new(system, program.as_ref())
    }

    pub fn object(&self, path: &Path) -> Result<(FileId, Arc<Object>), ElfError> {
        let id = self.system.source.metadata(path)?.id;
        let slot = Arc::clone(&self.objects.entry(id).or_default());
        let parse = || Object::read(&self.system.source.open(path)?).map(Arc::new);
        Ok((id, slot.get_or_init(parse).clone()?))
    }

    /// Parses files in parallel. A load would meet them one after another.
    pub fn read_ahead<'p>(&self, paths: impl IntoParallelIterator<Item = &'p Path>) {
        paths.into_par_iter().for_each(|path| drop(self.object(path)));
    }
}

impl Library {
    /// The name by which others ask for it.
    pub fn name(&self) -> String {
        let name = self.object.soname.as_deref().or(self.path.file_name());
        name.unwrap_or_default().to_string_lossy().into_owned()
    }
}
