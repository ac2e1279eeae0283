//! Which CUDA each package needs of the driver.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::dlopens::{Dlopen, Opener};
use super::object::SharedObject;
use crate::matrix::libraries;
use crate::python::Environment;
use crate::version::Version;

pub(super) fn by_package(
    environment: &Environment,
    objects: &[SharedObject],
    dlopens: &[Dlopen],
) -> BTreeMap<String, Version> {
    let counts = |object: &&SharedObject| !object.fails() || object.matters();
    let linked = objects.iter().filter(counts).flat_map(|object| {
        let names = object
            .load()
            .into_iter()
            .flat_map(|load| &load.group)
            .flat_map(|library| library.needed());
        let major = names.filter_map(libraries::cuda_major).min().or(object.cuda_major);
        major
            .filter(|_| !serves_others(object, environment))
            .map(|major| (&object.package.name, major))
    });
    let opened = dlopens.iter().filter_map(|Dlopen { name, opener, load, .. }| match opener {
        Opener::Package(package, rule) if !rule.also_for_cpu || !load.group.is_empty() => {
            Some((&package.name, libraries::cuda_major(name)?))
        }
        _ => None,
    });
    // A package with builds for several majors picks one that works.
    let least = linked.chain(opened).into_grouping_map().min();
    let users = least.into_iter().map(|(name, major)| (name.clone(), Version::new(major, 0)));
    let torch =
        environment.torch.as_ref().and_then(|(_, build)| Some(("torch".to_owned(), build.cuda?)));
    users.chain(torch).collect()
}

/// Whether its package only carries libraries for other packages, whose loads then count.
fn serves_others(object: &SharedObject, environment: &Environment) -> bool {
    let Some(owner) = object.owner.as_ref().filter(|owner| !owner.has_code && !object.is_module)
    else {
        return false;
    };
    owner.name.starts_with("nvidia-")
        || environment.packages.iter().any(|package| package.declares(&owner.name))
}
