//! The packages that the user runs.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::imports::places;
use crate::python::inspect::{Inspector, Package};
use crate::python::requirements::Markers;
use crate::python::{Environment, declared};
use crate::stack::world::View;

/// The owners of the named modules, or else the project's dependencies, or else the packages that
/// nothing requires.
pub(super) fn packages<'a>(
    view: &'a View,
    markers: &Markers,
    named: &[String],
) -> Vec<&'a Package> {
    let (inspector, environment) = (&view.inspector, &*view.environment);
    let all = environment.packages.iter().map(|package| &**package);
    if !named.is_empty() {
        return all
            .filter(|package| {
                named.iter().any(|module| owns(inspector, environment, package, module))
            })
            .collect();
    }
    let declared = declared::dependencies(inspector, &environment.installation);
    let is_declared = |package: &&Package| {
        let brings = |(name, has_extras): &(String, bool)| {
            *name == package.name
                || *has_extras
                    && environment.packages.get(name).is_some_and(|by| {
                        by.declares(&package.name) && !by.always_requires(&package.name)
                    })
        };
        // The editable installs are the project and the other members of its workspace.
        declared.iter().any(brings) || package.is_editable()
    };
    let is_known = declared.iter().any(|(name, _)| environment.packages.get(name).is_some());
    if is_known { all.filter(is_declared).collect() } else { unrequired(environment, markers) }
}

/// Whether `import MODULE` would find something.
pub fn has_module(View { inspector, environment }: &View, module: &str) -> bool {
    is_on_path(inspector, environment, module)
        || environment.packages.iter().any(|package| has_inner_package(inspector, package, module))
}

fn is_on_path(inspector: &Inspector, environment: &Environment, module: &str) -> bool {
    let source = &inspector.system.source;
    let exists = |path: &PathBuf| source.is_dir(path) || source.exists(path.with_extension("py"));
    environment.files.iter().any(|file| file.module() == module)
        || places(environment, module).iter().any(exists)
}

/// An editable install lists none of its files, so any may own a module outside `site-packages`.
fn owns(inspector: &Inspector, environment: &Environment, package: &Package, module: &str) -> bool {
    let places = places(environment, module);
    let is_named = |file: &Path| {
        places.iter().any(|place| file.starts_with(place) || file.with_extension("") == *place)
    };
    let source = &inspector.system.source;
    let is_elsewhere = || {
        places.iter().any(|place| {
            !place.starts_with(&package.site)
                && (source.exists(place) || source.exists(place.with_extension("py")))
        })
    };
    let mut native = environment
        .files
        .iter()
        .filter(|file| file.module() == module)
        .filter_map(|file| environment.owner_of(file));
    native.any(|owner| owner.name == package.name)
        || inspector.python_files(package).iter().any(|file| is_named(file))
        || package.is_editable() && is_elsewhere()
        || (!package.hooks.is_empty() || !is_on_path(inspector, environment, module))
            && has_inner_package(inspector, package, module)
}

/// A `.pth` file may run code that puts a package's inner folder on the path.
fn has_inner_package(inspector: &Inspector, package: &Package, module: &str) -> bool {
    let ending = Path::new(&module.replace('.', "/")).join("__init__.py");
    inspector.python_files(package).iter().any(|file| file.ends_with(&ending))
}

/// What came through an extra was asked for too. So was one of the packages of a circle.
fn unrequired<'a>(environment: &'a Environment, markers: &Markers) -> Vec<&'a Package> {
    let required_by = |package: &Package| {
        let installed = package
            .named_requirements()
            .filter_map(|(name, line)| Some((environment.packages.get(name)?, line)));
        let applying =
            installed.filter(|(_, line)| !line.contains(';') || markers.read(line, &[]).is_some());
        applying.map(|(required, _)| &**required).collect_vec()
    };
    let graph = environment
        .packages
        .iter()
        .map(|package| (&package.name, required_by(package)))
        .collect::<FxHashMap<_, _>>();
    let required: FxHashSet<_> = graph.values().flatten().map(|package| &package.name).collect();
    let (mut entries, mut covered) = (Vec::new(), FxHashSet::default());
    for package in
        environment.packages.iter().sorted_by_key(|package| required.contains(&package.name))
    {
        entries.extend((!covered.contains(&package.name)).then_some(&**package));
        let mut pending = vec![&**package];
        while let Some(next) = pending.pop() {
            if covered.insert(&next.name) {
                pending.extend(&graph[&next.name]);
            }
        }
    }
    entries
}
