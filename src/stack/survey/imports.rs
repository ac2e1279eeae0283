//! What importing a module brings in with it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::python::inspect::{Inspector, Package, PythonModule};
use crate::python::{Environment, NativeFile};

/// Stops the scan of a package that imports half the world.
const MODULE_LIMIT: usize = 4000;

/// A module, after the top-level packages to which its scan is kept, if it is.
type Start = (Vec<(String, PathBuf)>, String);

/// Works each [`ImportClosure`] out once, whichever thread asks first.
pub(super) struct ImportClosures<'a> {
    inspector: &'a Inspector,
    environment: &'a Environment,
    known: DashMap<Start, Arc<OnceLock<Arc<ImportClosure>>>>,
}

/// What importing one module always brings in.
#[derive(Default)]
pub(super) struct ImportClosure {
    names: FxHashSet<String>,
    pub modules: Vec<PythonModule>,
}

impl<'a> ImportClosures<'a> {
    pub fn new(inspector: &'a Inspector, environment: &'a Environment) -> Self {
        Self { inspector, environment, known: DashMap::new() }
    }

    /// For a module of the top-level package in `folder`. Other packages are listed, and not followed.
    pub fn within(&self, folder: &Path, module: &str) -> Arc<ImportClosure> {
        let top_level = module.split('.').next().unwrap_or(module);
        self.among(&[(top_level, folder)], module)
    }

    /// Through every package.
    pub fn across(&self, module: &str) -> Arc<ImportClosure> {
        self.once(&[], module, || {
            ImportClosure::scan(self.inspector, module, |name| places(self.environment, name))
        })
    }

    /// One for each of a package's top-level modules.
    pub fn of_package(&self, package: &Package) -> Vec<Arc<ImportClosure>> {
        let names = &package.top_level_modules;
        names.iter().map(|name| self.within(&package.site.join(name), name)).collect()
    }

    /// Whether importing a package leads to this module, through its own code and the module's.
    pub fn leads_to(&self, package: &Package, file: &NativeFile) -> bool {
        let (module, its_package) = (file.module(), (file.top_level(), &*file.package_folder));
        package.top_level_modules.iter().any(|name| {
            self.among(&[(name, &package.site.join(name)), its_package], name).imports(&module)
        })
    }

    /// The outermost package of a file that is no namespace, such as `cuda.bindings`.
    pub fn package_of(&self, file: &NativeFile) -> String {
        let module = file.module();
        let mut packages = module.match_indices('.').map(|(end, _)| &module[..end]);
        let regular =
            packages.find(|package| !self.within(&file.package_folder, package).modules.is_empty());
        regular.unwrap_or(file.top_level()).to_owned()
    }

    /// Follows only these top-level packages, each of which is given with its folder.
    fn among(&self, packages: &[(&str, &Path)], module: &str) -> Arc<ImportClosure> {
        let places = |name: &str| {
            let mut parts = name.split('.');
            let (top_level, rest) = (parts.next(), parts.collect::<PathBuf>());
            let holders = packages.iter().filter(|(package, _)| Some(*package) == top_level);
            holders.map(|(_, folder)| folder.join(&rest)).collect()
        };
        self.once(packages, module, || ImportClosure::scan(self.inspector, module, places))
    }

    fn once(
        &self,
        packages: &[(&str, &Path)],
        module: &str,
        scan: impl FnOnce() -> ImportClosure,
    ) -> Arc<ImportClosure> {
        let packages = packages.iter().dedup().map(|&(name, folder)| (name.into(), folder.into()));
        let slot = Arc::clone(&self.known.entry((packages.collect(), module.into())).or_default());
        Arc::clone(slot.get_or_init(|| scan().into()))
    }
}

impl ImportClosure {
    pub fn imports(&self, module: &str) -> bool {
        self.names.contains(module)
    }

    /// `places` gives where a module may be, without its ending.
    fn scan(inspector: &Inspector, first: &str, places: impl Fn(&str) -> Vec<PathBuf>) -> Self {
        let mut closure = Self::default();
        let mut plain_files = FxHashSet::default();
        let mut pending = vec![first.to_owned()];
        while let Some(name) = pending.pop().filter(|_| closure.modules.len() < MODULE_LIMIT) {
            let parent = name.rsplit_once('.').map(|(parent, _)| parent);
            if parent.is_some_and(|parent| plain_files.contains(parent))
                || !closure.names.insert(name.clone())
            {
                continue;
            }
            pending.extend(parent.map(str::to_owned));
            let Some((module, package)) = read(inspector, &name, places(&name)) else { continue };
            plain_files.extend((package != name).then(|| name.clone()));
            pending.extend(module.imports().into_iter().map(|import| absolute(import, package)));
            closure.modules.push(module);
        }
        closure
    }
}

/// The module of this name, with the package that its relative imports start from.
pub(super) fn read<'n>(
    inspector: &Inspector,
    name: &'n str,
    places: Vec<PathBuf>,
) -> Option<(PythonModule, &'n str)> {
    let parent = name.rsplit_once('.').map_or("", |(parent, _)| parent);
    places.into_iter().find_map(|path| {
        let package = inspector.module(&path.join("__init__.py")).map(|module| (module, name));
        package.or_else(|| Some((inspector.module(&path.with_extension("py"))?, parent)))
    })
}

/// Where a module may be, without its ending. An editable install may map it off the import path.
pub(super) fn places(environment: &Environment, module: &str) -> Vec<PathBuf> {
    let on_path = environment.import_path.iter().map(|root| root.join(module.replace('.', "/")));
    let mapped = environment.mapped_packages.iter().filter_map(|(name, folder)| {
        let rest =
            module.strip_prefix(name).filter(|rest| rest.is_empty() || rest.starts_with('.'))?;
        Some(folder.join(rest.split('.').collect::<PathBuf>()))
    });
    on_path.chain(mapped).collect()
}

pub(super) fn absolute(import: String, package: &str) -> String {
    let relative = import.trim_start_matches('.');
    let Some(levels_up) = (import.len() - relative.len()).checked_sub(1) else { return import };
    let base = package.split('.').dropping_back(levels_up);
    base.chain((!relative.is_empty()).then_some(relative)).join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_made_absolute() {
        for (import, expected) in
            [("a.b", "a.b"), (".", "p.q"), ("._x", "p.q._x"), ("..r.s", "p.r.s")]
        {
            assert_eq!(absolute(import.into(), "p.q"), expected);
        }
    }
}
