//! What packages with native code declare about each other, and versions that must match.

use std::path::{Path, PathBuf};

use crate::checks::fault::{Fault, Groups, grouped};
use crate::checks::{Cause, Code};
use crate::matrix::{Companions, PACKAGES};
use crate::python::Environment;
use crate::python::inspect::{Package, PackageId};
use crate::python::requirements::Requirement;
use crate::python::torch::public_version;
use crate::source::paths;
use crate::stack::survey::Survey;

/// A requirement that what is installed does not meet.
#[derive(Debug, Clone)]
pub struct UnmetRequirement {
    pub requirement: Requirement,
    /// `None` for one of NVIDIA's wheels that is not installed.
    pub installed: Option<PackageId>,
}

/// A package that must have another's version, and does not.
#[derive(Debug, Clone)]
pub struct CompanionMismatch {
    pub leader: PackageId,
    pub rule: &'static Companions,
}

/// A second copy of a package, which no import reaches.
#[derive(Debug, Clone)]
pub struct DuplicatePackage {
    /// Where the copy is that gets imported.
    pub site: PathBuf,
    pub hidden: PackageId,
    pub hidden_site: PathBuf,
    pub hidden_dist_info: PathBuf,
    /// Whether the two have different versions.
    pub differs: bool,
    /// Whether the files on disk fit its `RECORD` as well as the other's.
    pub is_tied: bool,
    pub precedence: Precedence,
}

/// Why one copy of a package comes before another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precedence {
    /// An upgrade left the other's metadata behind, in the same folder.
    StaleMetadata,
    PythonPath,
    /// A venv's own package over the system's, which is by design.
    OwnSite,
    UserSite,
}

pub(super) fn unmet(survey: &Survey) -> Groups<UnmetRequirement> {
    let faults = survey.declared().filter_map(|(by, requirement)| {
        let installed = survey.environment.packages.get(&requirement.name);
        let is_unmet = match installed {
            Some(package) => {
                !package.native_files.is_empty() && !requirement.allows(&package.version)
            }
            None => {
                requirement.name.starts_with("nvidia-")
                    && !requirement.versions.is_empty()
                    && !survey.is_partial()
            }
        };
        is_unmet.then(|| {
            let unmet = UnmetRequirement {
                requirement: requirement.clone(),
                installed: installed.map(|package| package.id()),
            };
            Fault::new(Code::RequirementUnmet, unmet)
                .of(survey.package_id(by))
                .touching([&requirement.name])
                .follows_from([Cause::Package(requirement.name.clone())])
        })
    });
    // A torch on a system toolkit has all of NVIDIA's wheels missing, for one reason.
    grouped(faults, |fault| fault.installed.clone())
}

pub(super) fn companions(survey: &Survey) -> Groups<CompanionMismatch> {
    let packages = &survey.environment.packages;
    let of_rule = |rule: &'static Companions| {
        let leader = packages.get(&rule.leader)?;
        let followers = rule.followers.iter().filter_map(|name| packages.get(name));
        let astray = followers.filter(|follower| {
            public_version(&follower.version) != public_version(&leader.version)
        });
        let faults = astray.map(|follower| {
            Fault::new(Code::CompanionMismatch, CompanionMismatch { leader: leader.id(), rule })
                .of(follower.id())
                .touching([&leader.name])
                .explains([Cause::Package(follower.name.clone())])
        });
        Some(faults.collect())
    };
    PACKAGES.companions.iter().filter_map(of_rule).collect()
}

/// One problem for each folder that comes first.
pub(super) fn duplicates(survey: &Survey) -> Groups<DuplicatePackage> {
    let environment = &survey.environment;
    let of_copy = |hidden: &Package| {
        let active = environment.packages.get(&hidden.name)?;
        let differs = active.version != hidden.version;
        let duplicate = DuplicatePackage {
            site: active.site.clone(),
            hidden: hidden.id(),
            hidden_site: hidden.site.clone(),
            hidden_dist_info: paths::folder_of(&hidden.metadata).to_owned(),
            differs,
            is_tied: environment.packages.tied.contains(&hidden.name),
            precedence: precedence(environment, &active.site, &hidden.site),
        };
        let causes = [Cause::Package(active.name.clone()), Cause::Hidden(active.name.clone())];
        Some(
            Fault::new(Code::DuplicatePackage, duplicate)
                .of(active.id())
                .explains(causes.into_iter().filter(|_| differs)),
        )
    };
    let hidden = environment.packages.hidden.iter().filter(|copy| !copy.native_files.is_empty());
    grouped(hidden.filter_map(of_copy), |fault| {
        (fault.site.clone(), fault.site == fault.hidden_site)
    })
}

fn precedence(environment: &Environment, site: &Path, hidden_site: &Path) -> Precedence {
    if site == hidden_site {
        Precedence::StaleMetadata
    } else if environment.python_path.iter().any(|entry| entry == site) {
        Precedence::PythonPath
    } else if site.starts_with(&environment.installation.prefix) {
        Precedence::OwnSite
    } else {
        Precedence::UserSite
    }
}
