//! `companion-mismatch`: a package that has to have the same version as another, and does not.

use serde::Serialize;

use crate::checks::environment::package_fixes;
use crate::checks::{Cause, Code, Fault, Finding, Fix, describe_groups, packages};
use crate::matrix::{Companions, PACKAGES};
use crate::python::torch::public_version;
use crate::stack::survey::Survey;
use crate::text::list;

#[derive(Serialize)]
struct Evidence {
    leader: String,
    followers: Vec<String>,
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    let packages = &survey.environment.packages;
    let groups = PACKAGES.companions.iter().filter_map(|rule| {
        let version = public_version(&packages.get(&rule.leader)?.version);
        let followers = rule.followers.iter().filter_map(|name| packages.get(name));
        let faults =
            followers.filter(|it| public_version(&it.version) != version).map(|follower| {
                Fault::new(Code::CompanionMismatch, rule)
                    .in_package(follower.id())
                    .involving([&rule.leader])
                    .explains([Cause::Package(follower.name.clone())])
            });
        Some(faults.collect())
    });
    describe_groups(groups, survey, describe)
}

fn describe(faults: &[Fault<&Companions>], survey: &Survey) -> Finding {
    let (leader, followers) = (survey.package_id(&faults[0].leader), packages(faults));
    let version = public_version(leader.version_text());
    let steps = (package_fixes::published(faults, survey).into_iter())
        .map(|follower| package_fixes::change_version(follower, &format!("=={version}")));
    Finding::from_faults(faults, format!("{} must have the version of {leader}", list(&followers)))
        .detail("why", &faults[0].reason)
        .evidence(Evidence {
            leader: leader.pin(),
            followers: followers.iter().map(|it| it.pin()).collect(),
        })
        .fix(Fix::new(format!("install version {version} of each"), steps))
}
