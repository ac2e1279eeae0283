//! `file-overwritten`: two builds of one package, such as CuPy for two CUDA majors, that overwrite
//! each other's modules.

use itertools::Itertools;
use serde::Serialize;

use super::file_owners::{self, Overlap};
use crate::checks::environment::package_fixes;
use crate::checks::{Code, Fault, Finding, Fix, Step, describe_groups, group_by, packages};
use crate::python::inspect::PackageId;
use crate::python::variants;
use crate::stack::survey::Survey;
use crate::text::{count, list};

#[derive(Debug, Clone)]
struct OverwrittenBuild {
    file: String,
    writer: PackageId,
}

#[derive(Serialize)]
struct Evidence {
    written_by: String,
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    let mut faults = Vec::new();
    for shared in &survey.integrity.conflicts {
        let Overlap::ConflictingBuilds { writer } = file_owners::classify(survey, shared) else {
            continue;
        };
        for loser in shared.claimants.iter().filter(|package| package.name != writer.name) {
            let file = survey.environment.display_path(&shared.path);
            let fault = Fault::warning(
                Code::FileOverwritten,
                OverwrittenBuild { file, writer: writer.id() },
            );
            faults.push(fault.in_package(loser.id()).involving([&writer.name]));
        }
    }
    let groups = group_by(faults, |fault| fault.package_name().map(variants::group_key));
    describe_groups(groups, survey, describe)
}

fn describe(faults: &[Fault<OverwrittenBuild>], survey: &Survey) -> Finding {
    let writers = faults.iter().map(|fault| &fault.writer).unique().collect_vec();
    let builds = list(packages(faults).iter().chain(&writers).unique());
    let files = faults.iter().map(|fault| fault.file.clone()).unique().collect_vec();
    let message =
        format!("{builds} are builds of one package, and only one can be installed at a time");
    let last_writers = list(writers.iter().map(|writer| &writer.name));
    Finding::from_faults(faults, message)
        .detail(
            "they share",
            format!("{}, last written by {last_writers}", count(files.len(), "file")),
        )
        .files(&files)
        .evidence(Evidence { written_by: writers[0].pin() })
        .fix(keep_one(&writers.into_iter().chain(packages(faults)).unique().collect_vec(), survey))
}

/// Keeps the build for torch's CUDA major, or else the first of `builds`.
fn keep_one(builds: &[&PackageId], survey: &Survey) -> Fix {
    let major = survey.torch_cuda().map(|cuda| cuda.major().to_string());
    let kept = major.and_then(|major| builds.iter().find(|build| build.name.contains(&major)));
    let kept = *kept.unwrap_or(&builds[0]);
    let packages = builds.iter().filter(|it| **it != kept).map(|it| it.name.clone()).collect();
    let steps = [Step::Uninstall { packages }, package_fixes::reinstall(&[kept])];
    Fix::new(format!("keep {} alone, and write its files again", kept.name), steps)
}
