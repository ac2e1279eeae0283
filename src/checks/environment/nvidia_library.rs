//! The copy of an NVIDIA library that the loader picks, as several checks report it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use crate::checks::{Fix, Step, search_path};
use crate::matrix::libraries;
use crate::native::loader::{Library, MissingSymbol, SearchRule};
use crate::python::inspect::{Package, PackageId};
use crate::source::paths;
use crate::stack::survey::{LoadFailure, Survey};
use crate::version::Version;

#[derive(Debug, Clone)]
pub struct LoadedLibrary {
    pub name: String,
    pub path: PathBuf,
    pub rule: SearchRule,
    pub version: Option<Version>,
    /// The wheel whose bytes are in the file.
    pub wheel: Option<PackageId>,
    pub conda_package: Option<PackageId>,
    /// The copy in one of NVIDIA's wheels that is not loaded because of this one, and that wheel.
    pub shadows: Option<(PathBuf, PackageId)>,
}

#[derive(Serialize)]
pub struct LibraryEvidence<'a> {
    name: &'a str,
    path: String,
    rule: &'static str,
    origin: String,
    version: Option<Version>,
}

impl LoadedLibrary {
    pub fn new(survey: &Survey, library: &Library) -> Self {
        let conda = survey.environment.conda_owner(&library.path);
        Self {
            name: library.name(),
            path: library.path.clone(),
            rule: library.rule.clone(),
            version: survey.library_version(&library.path),
            wheel: survey.installing_package(&library.path).map(Package::id),
            conda_package: conda
                .map(|it| PackageId { name: it.name.clone(), version: Some(it.version.clone()) }),
            shadows: shadowed_copy(survey, library),
        }
    }

    /// Returns the wheel that it shadows, then its own.
    pub fn wheels(&self) -> impl Iterator<Item = &PackageId> {
        self.shadows.iter().map(|(_, wheel)| wheel).chain(&self.wheel)
    }

    /// Says where the file came from, for a message.
    pub fn origin(&self) -> String {
        let folder = paths::parent(&self.path).display();
        match (&self.wheel, &self.conda_package, &self.rule) {
            (Some(wheel), ..) => wheel.to_string(),
            (_, Some(conda), _) => format!("conda's {conda}"),
            (.., SearchRule::LibraryPath) => format!("LD_LIBRARY_PATH ({folder})"),
            (.., SearchRule::Cache | SearchRule::DefaultFolder) => format!("the system ({folder})"),
            _ => folder.to_string(),
        }
    }

    pub fn evidence(&self) -> LibraryEvidence<'_> {
        let (path, rule, origin) = (paths::text(&self.path), self.rule.key(), self.origin());
        LibraryEvidence { name: &self.name, path, rule, origin, version: self.version }
    }

    /// Returns the fix that makes the loader pick `wanted` instead of this copy.
    pub fn replace_with(&self, wanted: &Path, survey: &Survey) -> Fix {
        let lists = &survey.search_paths;
        match (&self.rule, &self.conda_package) {
            (SearchRule::LibraryPath, _) => {
                let folder = paths::parent(&self.path).display();
                let summary = format!("drop {folder} from LD_LIBRARY_PATH, wherever that is set");
                Fix::new(summary, search_path::drop_from_library_path(lists, &self.path))
            }
            (SearchRule::Preload, _) => match search_path::stop_preloading(lists, &[&self.path]) {
                Some(step) => Fix::new("stop preloading it", [step]),
                None => Fix::advice(format!("take {} out of /etc/ld.so.preload", self.name)),
            },
            (_, Some(PackageId { name, .. })) => {
                let step = Step::CondaRemove { packages: vec![name.clone()] };
                Fix::new(format!("remove conda's {name}, which a run path puts first"), [step])
            }
            _ => {
                let step = search_path::prepend_library_path(paths::parent(wanted));
                Fix::new("put the wheel's folder first", [step])
            }
        }
    }
}

/// Returns the copy in one of NVIDIA's wheels that `library`, from outside the environment, hides.
pub fn shadowed_copy(survey: &Survey, library: &Library) -> Option<(PathBuf, PackageId)> {
    if survey.objects.iter().any(|object| object.id == Some(library.id)) {
        return None;
    }
    let name = library.name();
    let mut copies = survey.objects.iter().filter(|it| it.file.top_level() == "nvidia");
    let copy = copies.find(|object| object.file.name() == name)?;
    Some((copy.file.path.clone(), copy.package.clone()))
}

/// Returns the NVIDIA library in a failed load that should have defined `symbol`.
pub fn expected_provider<'a>(
    failure: &LoadFailure<'a>,
    symbol: &MissingSymbol,
) -> Option<&'a Library> {
    let known = match &symbol.library {
        Some(library) => libraries::cuda_library(library)?,
        None => libraries::cuda_library_of_symbol(&symbol.name)?,
    };
    // Only a symbol version names a library. Without one, the symbol may be in any missing library.
    if failure.load.missing_libraries().any(|name| symbol.library.is_none() || known.ships(name)) {
        return None;
    }
    let candidates = failure.load.group.iter().filter(|library| known.ships(&library.name()));
    candidates.min_by_key(|it| Some(it.name()) != symbol.library).map(Arc::as_ref)
}
