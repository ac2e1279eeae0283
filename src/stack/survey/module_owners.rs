//! Finds the packages that Python files belong to.

use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::python::inspect::{Package, PackageId};
use crate::stack::world::View;

pub(super) struct ModuleOwners<'a> {
    view: &'a View,
    by_top_level: FxHashMap<&'a str, Vec<&'a Package>>,
}

impl<'a> ModuleOwners<'a> {
    pub fn new(view: &'a View) -> Self {
        let mut by_top_level = FxHashMap::<_, Vec<_>>::default();
        for package in view.environment.packages.iter() {
            for module in &package.top_level_modules {
                by_top_level.entry(module.as_str()).or_default().push(&**package);
            }
        }
        Self { view, by_top_level }
    }

    /// Returns the package whose `RECORD` lists a file.
    pub fn owner(&self, file: &Path) -> Option<PackageId> {
        // Reading a `RECORD` is slow, so the likely owners come first.
        let all = self.view.environment.packages.iter().map(|package| &**package);
        let mut packages = self.candidates(file).chain(all).filter(|it| file.starts_with(&it.site));
        let lists_file =
            |it: &&Package| self.view.inspector.python_files(it).iter().contains(&file.to_owned());
        packages.find(lists_file).map(Package::id)
    }

    /// Returns the packages that have these files' top-level modules.
    pub fn packages_with<'f>(&self, files: impl IntoIterator<Item = &'f Path>) -> BTreeSet<String> {
        let packages = files.into_iter().flat_map(|file| self.candidates(file));
        packages.map(|package| package.name.clone()).collect()
    }

    pub fn top_level<'f>(&self, file: &'f Path) -> Option<&'f str> {
        let mut roots = self.view.environment.import_path.iter();
        roots.find_map(|root| file.strip_prefix(root).ok())?.to_str()?.split(['/', '.']).next()
    }

    fn candidates(&self, file: &Path) -> impl Iterator<Item = &'a Package> {
        let packages = self.top_level(file).and_then(|module| self.by_top_level.get(module));
        packages.into_iter().flatten().copied()
    }
}
