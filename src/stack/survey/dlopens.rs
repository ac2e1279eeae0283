//! Simulates the `dlopen` calls of packages and libraries, which no `DT_NEEDED` entry shows.

use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::dlopen_inference::{DlopenImpact, DlopenInference, DlopenSpec};
use super::package_loader::PackageLoader;
use crate::matrix::libraries;
use crate::native::loader::{Library, Load, SimulatedProcess, SymbolScope};
use crate::python::cuda_wheels;
use crate::python::inspect::{Package, PackageId};
use crate::version::Version;

/// A `dlopen` call that is known to be made, and its result.
#[derive(Debug)]
pub struct Dlopen {
    pub name: String,
    pub caller: DlopenCaller,
    pub load: Load,
    /// Whether the call succeeds only because `import torch` has loaded the library.
    pub needs_torch_first: bool,
}

/// The caller of a [`Dlopen`].
#[derive(Debug, Clone)]
pub enum DlopenCaller {
    /// An NVIDIA library that opens its own sub-libraries.
    Library {
        name: String,
        path: PathBuf,
    },
    Package(PackageId, Arc<DlopenSpec>),
}

impl DlopenCaller {
    /// Returns the impact of a failure, or `None` for a library, which needs all its sub-libraries.
    pub fn impact(&self) -> Option<DlopenImpact> {
        if let Self::Package(_, opened) = self { Some(opened.impact) } else { None }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Library { name, .. } | Self::Package(PackageId { name, .. }, _) => name,
        }
    }
}

/// Returns every known `dlopen` call, and the packages whose calls could not be determined.
pub(super) fn open_all(inference: &DlopenInference) -> (Vec<Dlopen>, Vec<PackageId>) {
    let loader = inference.loader;
    let mut dlopens = Vec::new();
    let mut process = loader.startup.after_torch_import().clone();
    for library in loader.startup.after_torch_import().libraries() {
        dlopens.extend(open_sublibraries(loader, &mut process, library));
    }
    let per_package = loader.environment.packages.par_iter().map(|package| {
        let specs = inference.infer(package).ok_or_else(|| package.id())?.into_iter();
        Ok(specs.flat_map(|spec| open_in_best_order(loader, package, &spec.into())).collect_vec())
    });
    let results: Vec<Result<_, PackageId>> = per_package.collect();
    let (opened, unknown): (Vec<_>, _) = results.into_iter().partition_result();
    dlopens.extend(opened.into_iter().flatten());
    (dlopens, unknown)
}

/// Opens the libraries in a fresh interpreter or, if that fails, after `import torch`.
fn open_in_best_order(
    loader: &PackageLoader,
    package: &Package,
    spec: &Arc<DlopenSpec>,
) -> Vec<Dlopen> {
    let fails = |dlopen: &Dlopen| !dlopen.load.errors.is_empty();
    let alone = open_libraries(loader, loader.startup.interpreter.clone(), package, spec);
    let Some(torch) = loader.startup.torch.as_ref().filter(|_| alone.iter().any(fails)) else {
        return alone;
    };
    let mut after_torch = open_libraries(loader, torch.process.clone(), package, spec);
    for dlopen in after_torch.iter_mut().filter(|open| !fails(open) && !package.declares("torch")) {
        dlopen.needs_torch_first =
            alone.iter().any(|other| other.name == dlopen.name && fails(other));
    }
    after_torch
}

fn open_libraries(
    loader: &PackageLoader,
    mut process: SimulatedProcess,
    package: &Package,
    spec: &Arc<DlopenSpec>,
) -> Vec<Dlopen> {
    let caller = spec.caller.as_ref().map(|file| loader.load_in(&mut process, file));
    let caller = caller.and_then(|load| load.group.into_iter().next());
    let mut dlopens = Vec::new();
    for name in &spec.libraries {
        let is_new = process.loaded(name).is_none();
        let mut load =
            match loader.find_in_nvidia_wheels(name).filter(|_| spec.searches_wheels && is_new) {
                Some(copy) => loader.load_in(&mut process, copy),
                None => loader.apply_assumptions(process.dlopen(
                    name,
                    caller.as_deref(),
                    SymbolScope::Local,
                )),
            };
        if load.group.is_empty()
            && let Some(copy) = loader.find_in_cuda_home(name).filter(|_| package.uses_pathfinder())
        {
            load = loader.apply_assumptions(process.dlopen(copy, None, SymbolScope::Local));
        }
        if let Some(library) = load.group.first().filter(|_| is_new && !spec.searches_wheels) {
            dlopens.extend(open_sublibraries(loader, &mut process, library));
        }
        let opener = DlopenCaller::Package(package.id(), Arc::clone(spec));
        dlopens.push(Dlopen { name: name.clone(), caller: opener, load, needs_torch_first: false });
    }
    if spec.impact == DlopenImpact::Import {
        dlopens.sort_by_key(|dlopen| !dlopen.load.errors.is_empty());
        dlopens.truncate(1);
    }
    dlopens
}

fn open_sublibraries(
    loader: &PackageLoader,
    process: &mut SimulatedProcess,
    library: &Library,
) -> Vec<Dlopen> {
    let own_name = library.name();
    let parts = libraries::cuda_library(&own_name).and_then(|known| known.opens.get(&own_name));
    let open = |pattern: &String| {
        let name = match pattern.contains("{release}") {
            true => pattern.replace("{release}", &library_release(loader, library)?.to_string()),
            false => pattern.clone(),
        };
        let load =
            loader.apply_assumptions(process.dlopen(&name, Some(library), SymbolScope::Local));
        let caller = DlopenCaller::Library { name: own_name.clone(), path: library.path.clone() };
        Some(Dlopen { name, caller, load, needs_torch_first: false })
    };
    parts.into_iter().flatten().filter_map(open).collect()
}

fn library_release(loader: &PackageLoader, library: &Library) -> Option<Version> {
    let real = loader.ld_so.system.source.canonicalize(&library.path).ok()?;
    let owner = loader.environment.owner_at(&library.path).map(|package| package.id());
    cuda_wheels::library_version(&real, owner.as_ref()).map(Version::major_minor)
}
