//! Determines which packages the user runs directly.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use ruff_python_stdlib::identifiers::is_identifier;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::python::import::Entry;
use crate::python::inspect::{Inspector, Package, normalise};
use crate::python::requirements::Markers;
use crate::python::{Environment, pyproject};
use crate::stack::world::View;

/// Returns the owners of `entry_modules`. If that is empty, returns the project's dependencies or,
/// failing that, the packages that no other package requires.
pub(super) fn packages<'a>(
    view: &'a View,
    markers: &Markers,
    entry_modules: &[String],
) -> Vec<&'a Package> {
    let (inspector, environment) = (&view.inspector, &*view.environment);
    let all = environment.packages.iter().map(|package| &**package);
    if !entry_modules.is_empty() {
        let is_owner =
            |package| entry_modules.iter().any(|name| provides_module(view, package, name));
        return all.filter(|&package| is_owner(package)).collect();
    }
    let declared = pyproject::dependencies(inspector, &environment.installation);
    let is_declared = |package: &&Package| {
        let is_extra =
            |by: &Package| by.declares(&package.name) && !by.always_requires(&package.name);
        let pulls_in = |(name, has_extras): &(String, bool)| {
            *name == package.name
                || *has_extras && environment.packages.get(name).is_some_and(|by| is_extra(by))
        };
        // The editable installs are the project and the other members of its workspace.
        declared.iter().any(pulls_in) || package.is_editable()
    };
    let is_known = declared.iter().any(|(name, _)| environment.packages.get(name).is_some());
    if is_known {
        all.filter(is_declared).collect()
    } else {
        find_root_packages(environment, markers)
    }
}

/// How surely the user runs an entry point, from the surest down.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum EntryRole {
    /// The user has named it.
    Named,
    /// It is the module by which a package is used.
    MainModule,
    /// It is the module of the console script that bears its package's name.
    MainScript,
    /// It is another top-level module, or the module of another console script.
    Secondary,
}

impl EntryRole {
    /// Returns whether a failure leaves the package usable. A console script that `lacks_module`
    /// mostly needs an extra that its library does not.
    pub fn is_optional(self, lacks_module: bool) -> bool {
        self == Self::Secondary || self == Self::MainScript && lacks_module
    }
}

/// The top-level modules that wheels ship by mistake.
const STRAY_MODULES: [&str; 12] = [
    "benchmark",
    "benchmarks",
    "conftest",
    "demo",
    "doc",
    "docs",
    "example",
    "examples",
    "scripts",
    "setup",
    "test",
    "tests",
];

/// Returns what the user would run if they name nothing: the modules and console scripts of the
/// packages that they asked for.
pub(super) fn defaults(view: &View, markers: &Markers) -> Vec<(Entry, EntryRole)> {
    let mut entries = Vec::new();
    for package in packages(view, markers, &[]) {
        let modules = public_modules(view, package);
        let is_only = modules.len() == 1;
        let role = |is_main, main| if is_main { main } else { EntryRole::Secondary };
        entries.extend(modules.into_iter().map(|module| {
            let is_main = is_only || normalise(&module) == package.name;
            (module, role(is_main, EntryRole::MainModule))
        }));
        entries.extend(view.inspector.console_scripts(package).into_iter().map(|script| {
            (script.module, role(normalise(&script.name) == package.name, EntryRole::MainScript))
        }));
    }
    let entries = entries.into_iter().sorted_by_key(|(_, role)| *role);
    let entries = entries.unique_by(|(module, _)| module.clone());
    entries.map(|(module, role)| (Entry::Module(module), role)).collect()
}

fn public_modules(view: &View, package: &Package) -> Vec<String> {
    let is_public = |name: &&String| {
        is_identifier(name) && !name.starts_with('_') && !STRAY_MODULES.contains(&name.as_str())
    };
    let mut modules = package.top_level_modules.iter().filter(is_public).cloned().collect_vec();
    // An editable install records none of its modules, and a namespace holds those of many packages.
    let [plain, dotted] = ["_", "."].map(|separator| package.name.replace('-', separator));
    let guesses = [package.is_editable().then_some(plain), package.has_code.then_some(dotted)];
    let exists = |name: &String| is_on_path(&view.inspector, &view.environment, name);
    modules.extend(guesses.into_iter().flatten().find(|it| !modules.contains(it) && exists(it)));
    modules
}

/// Returns what an `--entry` names in this world: a module, else a script, else a console script.
pub fn resolve(view: &View, name: &str) -> Option<Entry> {
    let (system, is_path) = (&view.inspector.system, name.contains('/'));
    if !is_path && has_module(view, name) {
        return Some(Entry::Module(name.to_owned()));
    }
    let file = match may_be_script(name) {
        true => system.locate(Path::new(name)),
        false => view.environment.installation.prefix.join("bin").join(name),
    };
    system.source.is_file(&file).then_some(Entry::Script(file))
}

pub fn may_be_script(name: &str) -> bool {
    name.contains('/') || name.ends_with(".py")
}

/// Returns those of the entry points that are modules.
pub fn modules(view: &View, names: &[String]) -> Vec<String> {
    let is_module = |name: &&String| matches!(resolve(view, name), Some(Entry::Module(_)));
    names.iter().filter(is_module).cloned().collect()
}

/// Returns whether `import MODULE` would find the module.
fn has_module(View { inspector, environment }: &View, module: &str) -> bool {
    is_on_path(inspector, environment, module)
        || environment.packages.iter().any(|package| has_inner_package(inspector, package, module))
}

/// Returns where a module may be, without its ending. An editable install may map it off the import
/// path.
pub(super) fn places(environment: &Environment, module: &str) -> Vec<PathBuf> {
    let on_path = environment.import_path.iter().map(|root| root.join(module.replace('.', "/")));
    let mapped = environment.mapped_packages.iter().filter_map(|(name, folder)| {
        let rest =
            module.strip_prefix(name).filter(|rest| rest.is_empty() || rest.starts_with('.'))?;
        Some(folder.join(rest.split('.').collect::<PathBuf>()))
    });
    on_path.chain(mapped).collect()
}

fn is_on_path(inspector: &Inspector, environment: &Environment, module: &str) -> bool {
    let source = &inspector.system.source;
    let exists = |path: &PathBuf| source.is_dir(path) || source.exists(path.with_extension("py"));
    environment.files.iter().any(|file| file.module() == module)
        || places(environment, module).iter().any(exists)
}

/// Returns whether `package` provides `module`. An editable install lists none of its files, so it
/// is assumed to provide any module outside `site-packages`.
fn provides_module(
    View { inspector, environment }: &View,
    package: &Package,
    module: &str,
) -> bool {
    let places = places(environment, module);
    let is_in_module = |file: &Path| {
        places.iter().any(|place| file.starts_with(place) || file.with_extension("") == *place)
    };
    let source = &inspector.system.source;
    let exists = |path: &PathBuf| source.exists(path) || source.exists(path.with_extension("py"));
    let is_elsewhere =
        || places.iter().any(|path| !path.starts_with(&package.site) && exists(path));
    let native = environment.files.iter().filter(|file| file.module() == module);
    native.filter_map(|file| environment.owner_of(file)).any(|owner| owner.name == package.name)
        || inspector.python_files(package).iter().any(|file| is_in_module(file))
        || package.is_editable() && is_elsewhere()
        || (!package.hooks.is_empty() || !is_on_path(inspector, environment, module))
            && has_inner_package(inspector, package, module)
}

/// Returns whether `module` is in a subfolder of `package`. A `.pth` file may run code that adds
/// such a folder to the import path.
fn has_inner_package(inspector: &Inspector, package: &Package, module: &str) -> bool {
    let ending = Path::new(&module.replace('.', "/")).join("__init__.py");
    inspector.python_files(package).iter().any(|file| file.ends_with(&ending))
}

/// Returns the packages that are not required, or only by an extra, and one package of each cycle.
fn find_root_packages<'a>(environment: &'a Environment, markers: &Markers) -> Vec<&'a Package> {
    let requirements_of = |package: &Package| {
        let lines = package.named_requirements();
        let installed =
            lines.filter_map(|(name, line)| Some((environment.packages.get(name)?, line)));
        let applies = |line: &str| !line.contains(';') || markers.read(line, &[]).is_some();
        installed.filter(|(_, line)| applies(line)).map(|(required, _)| &**required).collect_vec()
    };
    let all = || environment.packages.iter();
    let graph: FxHashMap<_, _> =
        all().map(|package| (&package.name, requirements_of(package))).collect();
    let required: FxHashSet<_> = graph.values().flatten().map(|package| &package.name).collect();
    let (mut entries, mut covered) = (Vec::new(), FxHashSet::default());
    for package in all().sorted_by_key(|package| required.contains(&package.name)) {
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
