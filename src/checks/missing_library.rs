//! Why a library was not found. `lib` and `env` share this diagnosis.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use super::fault::Fault;
use crate::checks::{Cause, Code};
use crate::matrix::libraries;
use crate::native::loader::{Attempt, Outcome};
use crate::source::paths::{self, folder_of};
use crate::stack::survey::copies::{CopiesOnDisk, LibraryCopy};
use crate::stack::survey::dlopens::Opener;
use crate::stack::survey::opened_by_name::Stake;

/// A library that something asks for, and does not get.
#[derive(Debug, Clone)]
pub struct MissingLibrary {
    pub search: Arc<FailedSearch>,
    pub requester: Requester,
    /// The files that ask for it.
    pub files: Vec<String>,
    /// Whether the package is installed for the CPU too, and nothing suggests a GPU.
    pub means_cpu: bool,
}

/// On whose behalf a library is loaded.
#[derive(Debug, Clone)]
pub enum Requester {
    Interpreter,
    Object,
    Opener(Opener),
}

/// Where the loader looked for one name, and what that shows.
#[derive(Debug)]
pub struct FailedSearch {
    pub name: String,
    pub trail: Vec<Attempt>,
    pub on_disk: CopiesOnDisk,
    /// The CUDA major for which it is wanted.
    pub cuda_major: Option<u32>,
    pub diagnosis: Diagnosis,
}

/// Why a search failed. Libraries with the same diagnosis have the same fix.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Diagnosis {
    /// The search ended at this file, for this reason.
    Unusable(PathBuf, String),
    Denied(PathBuf),
    Dangling {
        link: PathBuf,
        target: PathBuf,
    },
    /// This file of `ld.so.conf` lists its folder, and the cache does not have it.
    StaleCache(PathBuf),
    /// It is in this folder.
    OffPath(PathBuf),
    OtherMajor(Supplier),
    /// Absent, unless it is in this folder.
    Unreachable(PathBuf, Supplier),
    Absent(Supplier),
}

/// Who ships a library.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Supplier {
    Driver,
    Nvidia,
    System,
    /// With the package that needs it, whose own instructions say more.
    Unknown(Option<String>),
}

impl Requester {
    /// For a package that opens the library by name.
    pub fn stake(&self) -> Option<Stake> {
        if let Self::Opener(opener) = self { opener.stake() } else { None }
    }
}

impl FailedSearch {
    /// `package` is the first that needs the library.
    pub fn new(
        name: &str,
        trail: &[Attempt],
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
            trail: trail.to_vec(),
            on_disk: on_disk.clone(),
            cuda_major: libraries::cuda_major(name).or(cuda_major),
            diagnosis: obstacle(trail).unwrap_or_else(|| absence(name, trail, on_disk, supplier)),
        }
    }

    /// The NVIDIA wheel that ships it.
    pub fn wheel(&self) -> Option<String> {
        Some(libraries::cuda_library(&self.name)?.wheel_for(self.cuda_major?))
    }
}

impl Diagnosis {
    pub fn code(&self) -> Code {
        match self {
            Self::Unusable(..) | Self::Denied(_) => Code::UnusableLibrary,
            Self::Dangling { .. } => Code::DanglingLink,
            Self::StaleCache(_) => Code::StaleLoaderCache,
            Self::OffPath(_) => Code::LibraryOffPath,
            Self::OtherMajor(_) => Code::LibraryOtherMajor,
            Self::Unreachable(..) | Self::Absent(_) => Code::MissingLibrary,
        }
    }
}

impl MissingLibrary {
    pub fn into_fault(self) -> Fault<Self> {
        let search = Arc::clone(&self.search);
        let is_opened = matches!(self.requester, Requester::Opener(_));
        let at_import = self.requester.stake() == Some(Stake::Import);
        Fault::new(
            if is_opened { Code::RuntimeLibraryMissing } else { search.diagnosis.code() },
            self,
        )
        .likely_if(is_opened && !at_import)
        .explains(at_import.then(|| Cause::Library(search.name.clone())))
        .touching(search.wheel())
        .follows_from([Cause::Library(search.name.clone())])
        .explains(search.wheel().map(Cause::Package))
    }
}

/// One search for each library that these faults lack.
pub fn searches(faults: &[Fault<MissingLibrary>]) -> Vec<&FailedSearch> {
    faults.iter().map(|fault| &*fault.search).unique_by(|search| &search.name).collect()
}

/// The folders off the search path that hold these libraries.
pub fn folders<'a>(searches: &[&'a FailedSearch]) -> Vec<&'a Path> {
    searches
        .iter()
        .filter_map(|search| search.on_disk.copies.first())
        .map(|copy| folder_of(&copy.path))
        .unique()
        .collect()
}

/// `libcudart.so.12.8.90` is of the same major as `libcudart.so.12`.
pub fn is_same_major(path: &Path, name: &str) -> bool {
    let is_longer =
        paths::file_name(path).strip_prefix(name).is_some_and(|rest| rest.starts_with('.'));
    is_longer && paths::library_version(name).is_some()
}

fn obstacle(trail: &[Attempt]) -> Option<Diagnosis> {
    trail.iter().rev().find_map(|Attempt { path, outcome, .. }| match outcome {
        Outcome::Unusable(why) => Some(Diagnosis::Unusable(path.clone(), why.to_string())),
        Outcome::Denied => Some(Diagnosis::Denied(path.clone())),
        Outcome::Dangling(target) => {
            Some(Diagnosis::Dangling { link: path.clone(), target: target.clone() })
        }
        _ => None,
    })
}

fn absence(name: &str, trail: &[Attempt], on_disk: &CopiesOnDisk, supplier: Supplier) -> Diagnosis {
    let closed = trail.iter().find(|place| matches!(place.outcome, Outcome::Unreachable));
    let has_other_major = on_disk.other_versions.iter().any(|path| !is_same_major(path, name));
    match (on_disk.copies.first(), closed) {
        (Some(LibraryCopy { listed_in: Some(file), .. }), _) => Diagnosis::StaleCache(file.clone()),
        (Some(copy), _) => Diagnosis::OffPath(folder_of(&copy.path).to_owned()),
        _ if has_other_major => Diagnosis::OtherMajor(supplier),
        (_, Some(place)) => Diagnosis::Unreachable(folder_of(&place.path).to_owned(), supplier),
        _ => Diagnosis::Absent(supplier),
    }
}
