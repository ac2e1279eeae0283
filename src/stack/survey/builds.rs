//! Packages that must have a build for torch's CUDA version.

use itertools::Itertools;

use super::object::SharedObject;
use crate::matrix::{ExactBuild, PACKAGES};
use crate::python::inspect::{Inspector, PackageId};
use crate::python::{Environment, variants};
use crate::version::Version;

/// The CUDA versions that one package was built for.
#[derive(Debug, Clone)]
pub struct CudaBuilds {
    pub package: PackageId,
    /// Each with whether it loads.
    pub versions: Vec<(Version, bool)>,
    /// Whether it has a file for each, as opposed to one build that its import checks.
    pub picks_a_file: bool,
    /// The version that `BNB_CUDA_VERSION` puts in place of torch's.
    pub chosen: Option<Version>,
    /// Without one, any build for the same major will do.
    pub exact: Option<&'static ExactBuild>,
}

pub(super) fn find_all(
    inspector: &Inspector,
    environment: &Environment,
    objects: &[SharedObject],
) -> Vec<CudaBuilds> {
    let version_of =
        |object: &SharedObject| Some((variants::cuda_version(object.file.name())?, object.works()));
    let named = objects
        .iter()
        .filter_map(|object| Some((&object.package.name, version_of(object)?)))
        .into_group_map();
    let of_package = environment.packages.iter().filter_map(|package| {
        let exact = PACKAGES
            .exact_builds
            .iter()
            .find(|row| row.package == package.name && package.is_within(&row.versions));
        let files =
            named.get(&package.name).filter(|files| files.len() > 1 && package.declares("torch"));
        let own = || {
            let build = inspector
                .module(&package.site.join(&exact?.package).join("version.py"))?
                .torch_build()?;
            Some(vec![(variants::cuda_version(&build.version)?, true)])
        };
        let chosen = inspector
            .system
            .variables
            .text("BNB_CUDA_VERSION")
            .filter(|_| package.name == "bitsandbytes");
        Some(CudaBuilds {
            package: package.id(),
            versions: files.cloned().or_else(own)?,
            picks_a_file: files.is_some(),
            chosen: chosen.and_then(|digits| variants::cuda_version(&format!("cuda{digits}"))),
            exact,
        })
    });
    of_package.collect()
}
