//! Works out why the loader's search for a library failed.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;

use crate::checks::Code;
use crate::matrix::libraries;
use crate::native::loader::{SearchAttempt, SearchOutcome};
use crate::source::paths;
use crate::stack::survey::copies::{CopiesOnDisk, LibraryCopy};
use crate::text::{count, inflect, list_first};

/// Where the loader looked for one name, and what that shows.
#[derive(Debug)]
pub struct FailedSearch {
    pub name: String,
    pub attempts: Vec<SearchAttempt>,
    pub on_disk: CopiesOnDisk,
    /// The CUDA major for which the library is wanted.
    pub cuda_major: Option<u32>,
    pub diagnosis: Diagnosis,
}

/// Why a search failed. Libraries with the same diagnosis have the same fix.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Diagnosis {
    /// The search ended at this file, which cannot be loaded for this reason.
    Unusable(PathBuf, String),
    Denied(PathBuf),
    Dangling {
        link: PathBuf,
        target: PathBuf,
    },
    /// This file of `ld.so.conf` lists the library's folder, but the loader's cache lacks it.
    StaleCache(PathBuf),
    /// The library is in this folder, which is not searched.
    OffPath(PathBuf),
    OtherMajor(Supplier),
    /// The library is absent, unless it is in this folder, which the user may not enter.
    Unreachable(PathBuf, Supplier),
    Absent(Supplier),
}

/// Who ships a library.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Supplier {
    Driver,
    Nvidia,
    System,
    /// Holds the package that needs the library, since each such package needs its own fix.
    Unknown(Option<String>),
}

/// One path that the loader tried, as JSON reports show it.
#[derive(Debug, Serialize)]
pub struct AttemptEvidence {
    path: String,
    rule: &'static str,
    outcome: String,
}

impl From<&SearchAttempt> for AttemptEvidence {
    fn from(SearchAttempt { path, rule, outcome }: &SearchAttempt) -> Self {
        Self { path: paths::text(path), rule: rule.key(), outcome: outcome.to_string() }
    }
}

impl FailedSearch {
    /// `package` is the first package that needs the library.
    pub fn new(
        name: &str,
        attempts: &[SearchAttempt],
        on_disk: &CopiesOnDisk,
        package: Option<&str>,
        cuda_major: Option<u32>,
    ) -> Self {
        let supplier = match name {
            name if libraries::is_driver_library(name) => Supplier::Driver,
            name if libraries::cuda_library(name).is_some() => Supplier::Nvidia,
            name if libraries::system_library(name).is_some() => Supplier::System,
            _ => Supplier::Unknown(package.map(str::to_owned)),
        };
        Self {
            name: name.to_owned(),
            attempts: attempts.to_vec(),
            on_disk: on_disk.clone(),
            cuda_major: libraries::cuda_major(name).or(cuda_major),
            diagnosis: bad_file(attempts)
                .unwrap_or_else(|| absence(name, attempts, on_disk, supplier)),
        }
    }

    /// Returns the NVIDIA wheel that ships the library.
    pub fn wheel(&self) -> Option<String> {
        Some(libraries::cuda_library(&self.name)?.wheel_for(self.cuda_major?))
    }

    pub fn code(&self) -> Code {
        match self.diagnosis {
            Diagnosis::Unusable(..) | Diagnosis::Denied(_) => Code::UnusableLibrary,
            Diagnosis::Dangling { .. } => Code::DanglingLink,
            Diagnosis::StaleCache(_) => Code::StaleLoaderCache,
            Diagnosis::OffPath(_) => Code::LibraryOffPath,
            Diagnosis::OtherMajor(_) => Code::LibraryOtherMajor,
            Diagnosis::Unreachable(..) | Diagnosis::Absent(_) => Code::MissingLibrary,
        }
    }
}

/// Describes searches that have the same diagnosis, in one sentence.
pub fn describe(searches: &[&FailedSearch]) -> String {
    let names = list_first(searches.iter().map(|search| &search.name), 3);
    let names_are = format!("{names} {}", inflect(searches.len(), "is", "are"));
    match &searches[0].diagnosis {
        Diagnosis::Unusable(path, why) => format!("{} cannot be loaded: {why}", path.display()),
        Diagnosis::Denied(path) => {
            format!("{} cannot be loaded: permission denied", path.display())
        }
        Diagnosis::Dangling { link, target } => {
            format!("{} is a link to {}, which does not exist", link.display(), target.display())
        }
        Diagnosis::StaleCache(file) => {
            format!(
                "{names_are} in a folder that {} lists, but not in the loader's cache",
                file.display()
            )
        }
        Diagnosis::OffPath(_) => {
            let place = match &unsearched_folders(searches)[..] {
                [folder] => format!("{},", folder.display()),
                folders => count(folders.len(), "folder"),
            };
            format!("{names_are} in {place} where the loader does not look")
        }
        Diagnosis::OtherMajor(_) => {
            let others = searches.iter().flat_map(|search| &search.on_disk.other_versions);
            let others = list_first(others.map(|path| paths::file_name(path)).unique(), 3);
            format!("{names_are} not installed, only {others}")
        }
        Diagnosis::Unreachable(folder, _) => {
            format!("{names_are} not found, and this user may not look in {}", folder.display())
        }
        Diagnosis::Absent(_) => format!("{names_are} not installed"),
    }
}

/// Returns the folders off the search path that hold these libraries.
pub fn unsearched_folders<'a>(searches: &[&'a FailedSearch]) -> Vec<&'a Path> {
    let copies = searches.iter().filter_map(|search| search.on_disk.copies.first());
    copies.map(|copy| paths::parent(&copy.path)).unique().collect()
}

/// Returns whether `path` is a fuller version of `name`, as `libcudart.so.12.8` is of `libcudart.so.12`.
pub fn is_same_major(path: &Path, name: &str) -> bool {
    let is_longer = paths::file_name(path).strip_prefix(name).is_some_and(|it| it.starts_with('.'));
    is_longer && paths::library_version(name).is_some()
}

fn bad_file(attempts: &[SearchAttempt]) -> Option<Diagnosis> {
    attempts.iter().rev().find_map(|SearchAttempt { path, outcome, .. }| match outcome {
        SearchOutcome::Unusable(why) => Some(Diagnosis::Unusable(path.clone(), why.to_string())),
        SearchOutcome::FileDenied => Some(Diagnosis::Denied(path.clone())),
        SearchOutcome::Dangling(target) => {
            Some(Diagnosis::Dangling { link: path.clone(), target: target.clone() })
        }
        _ => None,
    })
}

fn absence(
    name: &str,
    attempts: &[SearchAttempt],
    on_disk: &CopiesOnDisk,
    supplier: Supplier,
) -> Diagnosis {
    let unreachable = attempts.iter().find(|it| matches!(it.outcome, SearchOutcome::FolderDenied));
    let has_other_major = on_disk.other_versions.iter().any(|path| !is_same_major(path, name));
    match (on_disk.copies.first(), unreachable) {
        (Some(LibraryCopy { listed_in: Some(file), .. }), _) => Diagnosis::StaleCache(file.clone()),
        (Some(copy), _) => Diagnosis::OffPath(paths::parent(&copy.path).into()),
        _ if has_other_major => Diagnosis::OtherMajor(supplier),
        (_, Some(attempt)) => Diagnosis::Unreachable(paths::parent(&attempt.path).into(), supplier),
        _ => Diagnosis::Absent(supplier),
    }
}
