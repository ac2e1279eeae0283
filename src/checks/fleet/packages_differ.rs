//! `packages-differ`: the environments have different versions of Python or of GPU software.

use itertools::{Either, Itertools};

use super::properties::{ABSENT, Topic};
use super::{Difference, Fleet};
use crate::checks::{Code, Finding, Fix, Severity, Step};

pub fn check(fleet: &Fleet) -> Vec<Finding> {
    fleet.check_groups(&[Topic::Python, Topic::GpuPackage, Topic::GpuLibrary], |group| {
        let summary =
            format!("bring the environment of {} into line", fleet.names(&group[0].outliers));
        fleet
            .finding(Severity::Error, Code::PackagesDiffer, group)
            .detail("so", "binaries built for one may not load, and ranks may not connect")
            .fix(Fix::new(summary, steps(group)))
    })
}

fn steps(group: &[&Difference]) -> Vec<Step> {
    let packages = group.iter().filter(|it| it.topic == Topic::GpuPackage);
    let (extra, pins): (Vec<_>, Vec<_>) = packages.partition_map(|it| match it.usual.as_str() {
        ABSENT => Either::Left(it.name.clone()),
        version => Either::Right(format!("{}=={version}", it.name)),
    });
    let mut steps =
        Vec::from_iter((!extra.is_empty()).then_some(Step::Uninstall { packages: extra }));
    steps.extend((!pins.is_empty()).then(|| Step::install(pins)));
    match group[0].topic {
        _ if !steps.is_empty() => steps,
        Topic::GpuLibrary => vec![Step::run(["stackcheck", "lib", &group[0].name])],
        _ => vec![Step::run(["stackcheck", "env"])],
    }
}
