//! Determines the CUDA version that each package needs the driver to support.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::dlopens::{Dlopen, DlopenCaller};
use super::object::SharedObject;
use crate::matrix::libraries;
use crate::python::Environment;
use crate::version::Version;

pub(super) fn by_package(
    environment: &Environment,
    objects: &[SharedObject],
    dlopens: &[Dlopen],
) -> BTreeMap<String, Version> {
    let is_relevant = |object: &&SharedObject| !object.fails() || object.is_non_optional();
    let linked = objects.iter().filter(is_relevant).filter_map(|object| {
        let loaded = object.load().into_iter().flat_map(|load| &load.group);
        let names = loaded.flat_map(|library| library.needed());
        let major = names.filter_map(libraries::cuda_major).min().or(object.cuda_major)?;
        (!is_in_library_wheel(object, environment)).then_some((&object.package.name, major))
    });
    let opened = dlopens.iter().filter_map(|Dlopen { name, caller, load, .. }| match caller {
        DlopenCaller::Package(package, rule) if !rule.also_for_cpu || !load.group.is_empty() => {
            Some((&package.name, libraries::cuda_major(name)?))
        }
        _ => None,
    });
    // A package with builds for several major versions picks one that works.
    let min_majors = linked.chain(opened).into_grouping_map().min();
    let users = min_majors.into_iter().map(|(name, major)| (name.clone(), Version::new(major, 0)));
    let torch_cuda = environment.torch.as_ref().and_then(|(_, build)| build.cuda);
    users.chain(torch_cuda.map(|cuda| ("torch".to_owned(), cuda))).collect()
}

/// Returns whether the file's package only ships libraries for other packages, which count instead.
fn is_in_library_wheel(object: &SharedObject, environment: &Environment) -> bool {
    let owner = object.owner.as_ref().filter(|owner| !owner.has_code && !object.is_module);
    let Some(owner) = owner else { return false };
    owner.name.starts_with("nvidia-")
        || environment.packages.iter().any(|package| package.declares(&owner.name))
}
