//! Steps that change a package, with the installer that owns it.

use crate::checks::{self, Fault, Fix, Step};
use crate::python::inspect::{Origin, PackageId};
use crate::python::requirements::Markers;
use crate::python::{Environment, cuda_wheels};
use crate::source::paths::library_stem;

/// Whether a fix may ask an index for it. Loose files belong to no package, and a wheel file may
/// have a stranger's namesake there.
pub fn is_published(environment: &Environment, package: &PackageId) -> bool {
    let installed = environment.packages.get(&package.name).filter(|_| package.version.is_some());
    installed.is_some_and(|package| package.origin != Origin::Wheel)
}

/// The packages whose faults these are, if they can be installed again.
pub fn owners<'a, T>(environment: &Environment, faults: &'a [Fault<T>]) -> Vec<&'a PackageId> {
    checks::packages(faults)
        .into_iter()
        .filter(|package| is_published(environment, package))
        .collect()
}

/// Writes the packages' files again.
pub fn reinstall(packages: &[&PackageId]) -> Step {
    Step::reinstall(packages.iter().map(|package| package.pin()))
}

/// Moves an installed package to `versions`, such as `<2`.
pub fn change_version(package: &PackageId, versions: &str) -> Step {
    Step::install([format!("{}{versions}", package.name)])
}

pub fn upgrade(package: &PackageId) -> Step {
    change_version(package, &format!(">{}", package.release()))
}

/// Installs the package's own extra that brings all of these libraries. A name may lack its version.
pub fn extra_for(
    environment: &Environment,
    markers: &Markers,
    package: &PackageId,
    libraries: &[&str],
) -> Option<Fix> {
    let installed = environment.packages.get(&package.name).filter(|installed| {
        environment.conda_package(&installed.name).is_none() && is_published(environment, package)
    })?;
    let declared = cuda_wheels::declared(markers, installed);
    let brings = |extra: &String, name: &&str| {
        declared.iter().any(|library| {
            library.extra.as_ref() == Some(extra)
                && (library.name == *name || library_stem(&library.name) == *name)
        })
    };
    let extras = declared.iter().filter_map(|library| library.extra.as_ref());
    let extra = extras
        .filter(|extra| libraries.iter().all(|name| brings(extra, name)))
        .min_by_key(|extra| extra.len())?;
    let requirement = format!("{}[{extra}]=={}", package.name, package.release());
    Some(Fix::new(
        format!("install {} with its extra `{extra}`", package.name),
        [Step::install([requirement])],
    ))
}

/// Whether such a release exists, or a source to build one from, is not known without an index.
pub fn other_release(package: &PackageId, quality: &str) -> Fix {
    Fix::find_plan(format!("a release of {} {quality}", package.name), &[])
}
