//! Libraries that are opened by name at run time, and so appear in no `DT_NEEDED`.

use std::path::PathBuf;
use std::sync::Arc;

use rayon::prelude::*;

use super::opened_by_name::{Deriver, OpenedByName, Stake};
use super::package_loader::PackageLoader;
use crate::matrix::libraries;
use crate::native::loader::{Library, Load, Process, Scope};
use crate::python::cuda_wheels;
use crate::python::inspect::{Package, PackageId};
use crate::version::Version;

/// One call of `dlopen` that is known to be made, and its result.
#[derive(Debug)]
pub struct Dlopen {
    pub name: String,
    pub opener: Opener,
    pub load: Load,
    /// Whether it works only because `import torch` has loaded the library.
    pub needs_torch_first: bool,
}

/// Who makes a [`Dlopen`].
#[derive(Debug, Clone)]
pub enum Opener {
    /// One of NVIDIA's libraries, which opens its own parts.
    Library {
        name: String,
        path: PathBuf,
    },
    Package(PackageId, Arc<OpenedByName>),
}

impl Opener {
    /// `None` for a library, which cannot work without its parts.
    pub fn stake(&self) -> Option<Stake> {
        if let Self::Package(_, opened) = self { Some(opened.stake) } else { None }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Library { name, .. } | Self::Package(PackageId { name, .. }, _) => name,
        }
    }
}

/// Also gives the packages of which it is not known what they open.
pub(super) fn open_all(deriver: &Deriver) -> (Vec<Dlopen>, Vec<PackageId>) {
    let packages = deriver.packages;
    let (mut dlopens, mut unknown) = (Vec::new(), Vec::new());
    let mut process = packages.startup.fullest().clone();
    for library in packages.startup.fullest().libraries() {
        dlopens.extend(parts_of(packages, &mut process, library));
    }
    let of_packages = packages.environment.packages.par_iter().map(|package| {
        let each = deriver.of(package).ok_or_else(|| package.id())?.into_iter();
        Ok(each
            .flat_map(|opened| in_best_order(packages, package, &opened.into()))
            .collect::<Vec<_>>())
    });
    for outcome in of_packages.collect::<Vec<_>>() {
        match outcome {
            Ok(opened) => dlopens.extend(opened),
            Err(package) => unknown.push(package),
        }
    }
    (dlopens, unknown)
}

fn in_best_order(
    packages: &PackageLoader,
    package: &Package,
    opened: &Arc<OpenedByName>,
) -> Vec<Dlopen> {
    let fails = |dlopen: &Dlopen| !dlopen.load.errors.is_empty();
    let alone = opened_by(packages, packages.startup.interpreter.clone(), package, opened);
    let Some(torch) = packages.startup.torch.as_ref().filter(|_| alone.iter().any(fails)) else {
        return alone;
    };
    let mut after_torch = opened_by(packages, torch.process.clone(), package, opened);
    for dlopen in
        after_torch.iter_mut().filter(|dlopen| !fails(dlopen) && !package.declares("torch"))
    {
        dlopen.needs_torch_first =
            alone.iter().any(|other| other.name == dlopen.name && fails(other));
    }
    after_torch
}

fn opened_by(
    packages: &PackageLoader,
    mut process: Process,
    package: &Package,
    opened: &Arc<OpenedByName>,
) -> Vec<Dlopen> {
    let caller = opened
        .caller
        .as_ref()
        .and_then(|file| packages.load_in(&mut process, file).group.into_iter().next());
    let mut dlopens = Vec::new();
    for name in &opened.libraries {
        let is_new = process.loaded(name).is_none();
        let mut load =
            match packages.in_nvidia_wheels(name).filter(|_| opened.searches_wheels && is_new) {
                Some(copy) => packages.load_in(&mut process, copy),
                None => packages.settle(process.open(name, caller.as_deref(), Scope::Local)),
            };
        if load.group.is_empty()
            && let Some(copy) = packages.in_cuda_home(name).filter(|_| package.uses_pathfinder())
        {
            load = packages.settle(process.open(copy, None, Scope::Local));
        }
        if let Some(library) = load.group.first().filter(|_| is_new && !opened.searches_wheels) {
            dlopens.extend(parts_of(packages, &mut process, library));
        }
        dlopens.push(Dlopen {
            name: name.clone(),
            opener: Opener::Package(package.id(), Arc::clone(opened)),
            load,
            needs_torch_first: false,
        });
    }
    if opened.stake == Stake::Import {
        dlopens.sort_by_key(|dlopen| !dlopen.load.errors.is_empty());
        dlopens.truncate(1);
    }
    dlopens
}

fn parts_of(packages: &PackageLoader, process: &mut Process, library: &Library) -> Vec<Dlopen> {
    let own_name = library.name();
    let parts = libraries::cuda_library(&own_name).and_then(|known| known.opens.get(&own_name));
    let open = |pattern: &String| {
        let name = match pattern.contains("{release}") {
            true => pattern.replace("{release}", &release_of(packages, library)?.to_string()),
            false => pattern.clone(),
        };
        let load = packages.settle(process.open(&name, Some(library), Scope::Local));
        let opener = Opener::Library { name: own_name.clone(), path: library.path.clone() };
        Some(Dlopen { name, opener, load, needs_torch_first: false })
    };
    parts.into_iter().flatten().filter_map(open).collect()
}

fn release_of(packages: &PackageLoader, library: &Library) -> Option<Version> {
    let real = packages.loader.system.source.canonicalize(&library.path).ok()?;
    let owner = packages.environment.owner_at(&library.path).map(|package| package.id());
    cuda_wheels::library_version(&real, owner.as_ref()).map(Version::major_minor)
}
