//! Finds the packages that must have a build for torch's CUDA version.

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
    /// The CUDA version of each build, and whether that build loads.
    pub versions: Vec<(Version, bool)>,
    /// Whether the package has a file per version, rather than one build that it checks on import.
    pub has_file_per_version: bool,
    /// The version that `BNB_CUDA_VERSION` selects instead of torch's.
    pub override_version: Option<Version>,
    /// The rule that demands an exact match. Without one, the same major version is enough.
    pub exact_match_rule: Option<&'static ExactBuild>,
}

pub(super) fn find_all(
    inspector: &Inspector,
    environment: &Environment,
    objects: &[SharedObject],
) -> Vec<CudaBuilds> {
    let versioned_file = |object: &SharedObject| {
        Some((variants::parse_cuda_version(object.file.name())?, object.works()))
    };
    let files_by_package = objects
        .iter()
        .filter_map(|object| Some((&object.package.name, versioned_file(object)?)))
        .into_group_map();
    let bnb_override = inspector
        .system
        .variables
        .text("BNB_CUDA_VERSION")
        .and_then(|digits| variants::parse_cuda_version(&format!("cuda{digits}")));
    let builds = environment.packages.iter().filter_map(|package| {
        let mut rules = PACKAGES.exact_builds.iter();
        let exact_match_rule =
            rules.find(|row| row.package == package.name && package.satisfies(&row.versions));
        let files = files_by_package.get(&package.name);
        let files = files.filter(|files| files.len() > 1 && package.declares("torch"));
        let single_build = || {
            let version_file = package.site.join(&exact_match_rule?.package).join("version.py");
            let build = inspector.module(&version_file)?.torch_build()?;
            Some(vec![(variants::parse_cuda_version(&build.version)?, true)])
        };
        Some(CudaBuilds {
            package: package.id(),
            versions: files.cloned().or_else(single_build)?,
            has_file_per_version: files.is_some(),
            override_version: bnb_override.filter(|_| package.name == "bitsandbytes"),
            exact_match_rule,
        })
    });
    builds.collect()
}
