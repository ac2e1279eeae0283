//! `no-wheel`: a locked package none of whose wheels fits the Python and platform.

use itertools::Itertools;
use serde::Serialize;

use crate::checks::{Code, Finding, Fix};
use crate::packaging::{Artifact, InstallTarget, LockedPackage};
use crate::text::list_first;

#[derive(Serialize)]
struct Evidence<'a> {
    wheel_tags: &'a [String],
}

pub fn check(packages: &[LockedPackage], target: &InstallTarget) -> Vec<Finding> {
    let advice =
        "install it with a Python and on a system that one of these fits, or lock another release";
    let findings = packages.iter().filter_map(|LockedPackage { id, artifact }| {
        let Artifact::NoCompatibleWheel(wheel_tags) = artifact else { return None };
        let nearest_first = (wheel_tags.iter())
            .sorted_by_key(|tags| !(tags.contains("linux") && tags.ends_with(target.arch.uname())));
        let finding = Finding::error(Code::NoWheel, format!("{id} has no wheel for {target}"))
            .package(id.name.as_str())
            .detail("has", list_first(nearest_first, 3));
        Some(finding.evidence(Evidence { wheel_tags }).fix(Fix::advice(advice)))
    });
    findings.collect()
}
