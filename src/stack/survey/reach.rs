//! Which packages the user's entry points lead to. It reads much Python source, so it is worked out
//! only for the packages that have an error.

use std::collections::BTreeSet;

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::entry_points;
use super::entry_points::places;
use super::python_files::PythonFiles;
use crate::python::Environment;
use crate::python::import::{ModuleCode, absolute_name};
use crate::python::inspect::Package;
use crate::python::requirements::Markers;
use crate::stack::world::View;

struct Search<'a> {
    files: PythonFiles<'a>,
    environment: &'a Environment,
    /// The packages of which it is not known yet that they are run.
    suspects: BTreeSet<String>,
    packages: FxHashSet<&'a str>,
    modules: FxHashSet<String>,
    pending: Vec<String>,
}

/// Those of the `suspects` that no entry point imports.
pub fn unreached(
    view: &View,
    markers: &Markers,
    entry_modules: &[String],
    mut suspects: BTreeSet<String>,
) -> BTreeSet<String> {
    let (inspector, environment) = (&view.inspector, &*view.environment);
    let entries = entry_points::packages(view, markers, entry_modules);
    suspects.retain(|name| {
        let is_imported_by_name =
            environment.packages.get(name).is_some_and(|package| import_names(package).is_some());
        is_imported_by_name && entries.iter().all(|entry| entry.name != *name)
    });
    let (packages, modules) = <_>::default();
    let mut search = Search {
        files: PythonFiles::new(inspector, environment),
        environment,
        suspects,
        packages,
        modules,
        pending: entry_modules.to_vec(),
    };

    // From the cheapest evidence to the dearest, for as long as any doubt is left.
    entries.iter().for_each(|package| search.reach(package));
    let mut unread = entries.into_iter();
    while !search.suspects.is_empty() {
        match unread.next() {
            Some(package) => search.pending.extend(imports_anywhere(&search.files, package)),
            None if search.pending.is_empty() => break,
            None => search.follow_pending(),
        }
    }
    search.suspects
}

impl<'a> Search<'a> {
    /// Any part of a package may be run, so it reaches each of its requirements that it ever imports.
    fn reach(&mut self, package: &'a Package) {
        if !self.packages.insert(&package.name) {
            return;
        }
        self.suspects.remove(&package.name);
        // Compiled code, a bundle and an editable install show nothing of what they import.
        let is_opaque =
            !package.native_files.is_empty() || !package.has_code || !package.hooks.is_empty();
        let (packages, mut imports) = (&self.environment.packages, None);
        for required in package.required_names.iter().filter_map(|name| packages.get(name)) {
            let is_done = self.suspects.is_empty() || self.packages.contains(&*required.name);
            if is_done
                || !self.suspects.contains(&required.name)
                    && required.dependencies(packages).is_disjoint(&self.suspects)
            {
                continue;
            }
            let is_its_part =
                required.name.strip_prefix(&package.name).is_some_and(|rest| rest.starts_with('-'));
            let is_imported = |names: Vec<&str>| {
                let imports = imports.get_or_insert_with(|| imports_anywhere(&self.files, package));
                imports.iter().any(|import| names.contains(&top_level(import)))
            };
            // An extra that it has may or may not be in use.
            let counts = is_opaque && package.always_requires(&required.name);
            if counts || is_its_part || import_names(required).is_none_or(is_imported) {
                self.reach(required);
            }
        }
    }

    /// Follows what runs at import, which also finds a package that is used and not declared.
    fn follow_pending(&mut self) {
        let pending = std::mem::take(&mut self.pending);
        let with_parents = pending
            .iter()
            .flat_map(|name| name.match_indices('.').map(|(end, _)| &name[..end]).chain([&**name]));
        let fresh = with_parents
            .filter(|name| !name.is_empty() && !self.modules.contains(*name))
            .unique()
            .collect_vec();
        self.pending = fresh.par_iter().flat_map_iter(|name| self.imports_of(name)).collect();
        let top_levels: FxHashSet<_> =
            fresh.iter().copied().filter(|name| !name.contains('.')).collect();
        let environment = self.environment;
        for package in environment.packages.iter() {
            if import_names(package).into_iter().flatten().any(|name| top_levels.contains(name)) {
                self.reach(package);
            }
        }
        self.modules.extend(fresh.into_iter().map(str::to_owned));
    }

    /// What importing a module may import in turn, before any of its functions is called.
    fn imports_of(&self, name: &str) -> Vec<String> {
        let parent = name.rsplit_once('.').map_or("", |(parent, _)| parent);
        let places = places(self.environment, name).into_iter();
        let mut candidates = places
            .flat_map(|it| [(it.join("__init__.py"), name), (it.with_extension("py"), parent)]);
        let source = &self.files.inspector.system.source;
        let Some((file, package)) = candidates.find(|(file, _)| source.is_file(file)) else {
            return Vec::new();
        };
        let imports = self.files.ask(&file, ModuleCode::top_level_imports).unwrap_or_default();
        imports
            .iter()
            .filter_map(|it| Some(absolute_name(it, Some(package))?.to_string()))
            .collect()
    }
}

/// The absolute imports in all of a package's files, even inside functions.
fn imports_anywhere(files: &PythonFiles, package: &Package) -> Vec<String> {
    let modules = files.inspector.python_files(package).into_par_iter();
    let imports = modules.filter_map(|file| files.ask(&file, ModuleCode::all_imports));
    imports.flatten_iter().filter(|name| !name.starts_with('.')).collect()
}

/// A package's top-level modules. `None` if it may be loaded otherwise than by one of those names:
/// by another's link, through a hook, or as a plug-in in a namespace.
fn import_names(package: &Package) -> Option<Vec<&str>> {
    let native = package
        .native_files
        .iter()
        .filter_map(|file| file.path.strip_prefix(&package.site).ok()?.to_str());
    let names = package.top_level_modules.iter().map(String::as_str).chain(native.map(top_level));
    let is_regular =
        package.has_code && package.hooks.is_empty() && !package.top_level_modules.is_empty();
    is_regular.then(|| names.unique().collect())
}

fn top_level(name: &str) -> &str {
    name.split(['.', '/']).next().unwrap_or(name)
}
