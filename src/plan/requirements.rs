//! Fixes for packages that are installed in the wrong version, or twice.

use itertools::Itertools;

use super::packages::{change_version, owners, upgrade};
use crate::checks::environment::platform::Numpy1Module;
use crate::checks::environment::requirements::{
    CompanionMismatch, DuplicatePackage, Precedence, UnmetRequirement,
};
use crate::checks::{Fault, Fix, Step, Word, package_names};
use crate::python::Environment;
use crate::python::torch::public_version;
use crate::stack::survey::Survey;
use crate::text::{list, some};

pub fn numpy(faults: &[Fault<Numpy1Module>], survey: &Survey) -> Vec<Fix> {
    let owners = owners(&survey.environment, faults);
    let go_back = may_go_back_to_numpy_1(survey).then(|| {
        let step = change_version(&faults[0].numpy, "<2");
        Fix::new("go back to NumPy 1, which every installed package accepts", [step])
    });
    let summary = format!("upgrade {} to a build for NumPy 2", list(package_names(faults)));
    let upgrades = Fix::new(summary, owners.iter().map(|owner| upgrade(owner)));
    go_back.into_iter().chain([upgrades]).collect()
}

pub fn may_go_back_to_numpy_1(survey: &Survey) -> bool {
    let Environment { installation, packages, .. } = &*survey.environment;
    installation.version.is_none_or(|python| python.minor() <= 12)
        && survey
            .markers
            .requirements_on("numpy", packages)
            .iter()
            .all(|(_, pin)| pin.allows("1.26.4"))
}

pub fn unmet(faults: &[Fault<UnmetRequirement>]) -> Vec<Fix> {
    let wanted = faults.iter().map(|fault| fault.requirement.to_string()).unique().collect_vec();
    let step = match &faults[0].installed {
        Some(package) => {
            let versions =
                faults.iter().map(|fault| fault.requirement.versions.to_string().replace(' ', ""));
            change_version(package, &versions.unique().join(","))
        }
        None => Step::install(wanted.clone()),
    };
    vec![Fix::new(format!("install {}", some(&wanted, 3)), [step])]
}

pub fn companions(faults: &[Fault<CompanionMismatch>], survey: &Survey) -> Vec<Fix> {
    let version = public_version(faults[0].leader.release());
    let follow = |follower| change_version(follower, &format!("=={version}"));
    vec![Fix::new(
        format!("install version {version} of each"),
        owners(&survey.environment, faults).into_iter().map(follow),
    )]
}

pub fn duplicates(faults: &[Fault<DuplicatePackage>], survey: &Survey) -> Vec<Fix> {
    let site = &faults[0].site;
    vec![match faults[0].precedence {
        Precedence::OwnSite => return Vec::new(),
        Precedence::StaleMetadata if faults.iter().any(|fault| fault.is_tied) => Fix::advice(
            "the files do not show which of the two is stale: uninstall the package until none is left, then install it again",
        ),
        Precedence::StaleMetadata => {
            let stale = faults.iter().map(|fault| fault.hidden_dist_info.as_os_str());
            Fix::new(
                "remove the stale metadata",
                [Step::run(["rm".as_ref(), "-r".as_ref()].into_iter().chain(stale))],
            )
        }
        Precedence::PythonPath => {
            let rest = std::env::join_paths(
                survey.environment.python_path.iter().filter(|entry| *entry != site),
            );
            let value = rest.ok().filter(|rest| !rest.is_empty()).map(Word);
            let step = Step::SetVariable { name: "PYTHONPATH".into(), value };
            Fix::new(format!("drop {} from PYTHONPATH", site.display()), [step])
        }
        Precedence::UserSite => {
            Fix::new("leave the user's site-packages out", [Step::set("PYTHONNOUSERSITE", "1")])
        }
    }]
}
