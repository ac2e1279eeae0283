//! Locks a stack against other runs, and checks that it has not changed since it was planned for.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::subject::FixSubject;
use crate::error::{AtPath, Error, Result};
use crate::python::Environment;
use crate::python::inspect::PackageId;
use crate::source::{paths, saving};
use crate::stack::world::World;

/// Exclusive locks on the folders of a stack, which are released on drop.
#[derive(Debug)]
pub struct StackLock {
    /// The folders that are locked, in the order in which every run locks them.
    pub folders: Vec<PathBuf>,
    _locks: Vec<File>,
}

impl StackLock {
    /// Locks the environment and the folder of each file, and calls `on_wait` before blocking.
    ///
    /// The folders themselves are locked, so that no file is left behind and uv can take `.lock`.
    pub fn acquire(subject: &FixSubject, on_wait: impl Fn(&Path)) -> Result<Self> {
        let files = subject.file.into_iter().flat_map(|(file, _)| file.contents());
        let files = files.map(|(path, _)| saving::destination(path));
        let mut folders = files.map(|path| paths::parent(&path).to_owned()).collect_vec();
        if subject.environment().is_some() {
            folders.push(subject.path.canonicalize().at(subject.path)?);
        }
        folders.sort();
        folders.dedup();
        let lock = |folder: &PathBuf| {
            let file = File::open(folder)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    on_wait(folder);
                    file.lock()?;
                }
                other => other?,
            }
            Ok(file)
        };
        let locks = folders.iter().map(|folder| lock(folder).at(folder)).try_collect()?;
        Ok(Self { folders, _locks: locks })
    }

    /// Fails unless every file and package is as it was when the plan was made.
    pub fn require_unchanged(&self, subject: &FixSubject) -> Result<()> {
        let mut files = subject.file.into_iter().flat_map(|(file, _)| file.contents());
        let edited = files.find(|(path, bytes)| fs::read(path).ok().as_deref() != Some(bytes));
        let is_same = |now: World| package_ids(&now) == package_ids(subject.world);
        let changed = (!subject.current_world()?.is_none_or(is_same)).then_some(subject.path);
        let reason = "it has changed since the plan was made; run `stackcheck fix` again";
        edited.map(|it| it.0).or(changed).map_or(Ok(()), |path| Err(Error::invalid(path, reason)))
    }
}

/// Returns the installed Python and conda packages, sorted.
fn package_ids(world: &World) -> Vec<PackageId> {
    let Environment { packages, conda, .. } = world.installed();
    let conda = conda
        .iter()
        .map(|it| PackageId { name: it.name.clone(), version: Some(it.version.clone()) });
    packages.iter().map(|package| package.id()).chain(conda).sorted().collect()
}
