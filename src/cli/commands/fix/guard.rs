//! Keeps two runs from changing one stack at once, and a plan from landing on a stack that has changed.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::subject::Subject;
use crate::error::{AtPath, Error, Result};
use crate::python::Environment;
use crate::python::inspect::PackageId;
use crate::source::{paths, saving};

/// Holds the locks until it is dropped.
#[derive(Debug)]
pub struct Guard {
    /// The folders that are locked, in the order in which every run locks them.
    pub folders: Vec<PathBuf>,
    _locks: Vec<File>,
}

impl Guard {
    /// Locks the environment and the folder of each file, calling `on_wait` if another run has one.
    ///
    /// The folders themselves are locked, so that no file is left in them. uv needs its own `.lock`.
    pub fn lock(subject: &Subject, on_wait: impl Fn(&Path)) -> Result<Self> {
        let files = subject.file().into_iter().flat_map(|(file, _)| file.contents());
        let mut folders = files
            .map(|(path, _)| paths::folder_of(&saving::destination(path)).to_owned())
            .collect_vec();
        if let Subject::Installed(stack) = subject {
            folders.push(stack.prefix().canonicalize().at(stack.prefix())?);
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
    pub fn require_unchanged(&self, subject: &Subject) -> Result<()> {
        let mut files = subject.file().into_iter().flat_map(|(file, _)| file.contents());
        let mut changed = files
            .find(|(path, bytes)| fs::read(path).ok().as_deref() != Some(bytes))
            .map(|it| it.0);
        if let Some(now) = subject.current_world()? {
            let is_same = contents(now.installed()) == contents(subject.world().installed());
            changed = changed.or((!is_same).then(|| subject.path()));
        }
        changed.map_or(Ok(()), |path| {
            Err(Error::invalid(
                path,
                "it has changed since the plan was made; run `stackcheck fix` again",
            ))
        })
    }
}

fn contents(environment: &Environment) -> Vec<PackageId> {
    let of_conda = environment
        .conda
        .iter()
        .map(|it| PackageId { name: it.name.clone(), version: Some(it.version.clone()) });
    environment.packages.iter().map(|package| package.id()).chain(of_conda).sorted().collect()
}
