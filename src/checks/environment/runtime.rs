//! Libraries that are opened by name at run time, and would not be found.

use itertools::Itertools;

use super::{Case, libraries};
use crate::checks::grouped;
use crate::checks::missing_library::{self, Missing, Supply};
use crate::loader::Failure;
use crate::report::{Code, Finding, Report, Severity};
use crate::survey::runtime::{Opened, Opener};

pub(super) fn check(case: &Case, report: &mut Report) {
    let by_opener = grouped(&case.survey.opened, |opened| match &opened.by {
        Opener::Library(library) => library.name(),
        Opener::Package(package, _) => package.name.clone(),
    });
    for (opener, opened) in by_opener {
        report.findings.extend(findings(case, &opener, &opened));
    }
}

fn findings(case: &Case, opener: &str, opened: &[&Opened]) -> Vec<Finding> {
    let survey = case.survey;
    let (severity, package, why, searches_wheels) = match &opened[0].by {
        Opener::Library(library) => {
            let package = survey.writer_of(&library.path).map(|package| package.name.clone());
            (
                Severity::Error,
                package,
                format!("{opener} opens its parts by name on first use"),
                false,
            )
        }
        Opener::Package(package, rule) => {
            let means_cpu = rule.also_for_cpu
                && case.target.gpus.is_empty()
                && opened.iter().all(|it| it.load.group.is_empty());
            let severity = if means_cpu { Severity::Note } else { Severity::Warning };
            (severity, Some(package.name.clone()), rule.reason.clone(), rule.searches_wheels)
        }
    };
    let failures = opened.iter().flat_map(|it| &it.load.problems).filter_map(|problem| {
        let Failure::Library { name, trail } = &problem.failure else { return None };
        let (whereabouts, needed_by) = (survey.whereabouts.get(name)?, [opener.to_owned()].into());
        Some(Missing { name, trail, whereabouts, severity, needed_by, package: package.clone() })
    });
    let missing = failures.unique_by(|it| it.name).collect_vec();
    let supply = Supply { searches_wheels, ..libraries::supply(survey, &missing) };

    let as_runtime = |mut finding: Finding| {
        finding.message = format!("{opener} will fail at run time: {}", finding.message);
        let cause = std::mem::replace(&mut finding.code, Code::RuntimeLibraryMissing);
        finding.likely().detail("why", &why).evidence("cause", cause)
    };
    missing_library::diagnose(&missing, &supply).into_iter().map(as_runtime).collect()
}
