//! `file-overwritten`: a native file of one package that holds another package's bytes.

use itertools::Itertools;
use serde::Serialize;

use super::file_owners::{self, Overlap, OwnerReason};
use crate::checks::environment::package_fixes;
use crate::checks::{
    Cause, Code, Fault, Finding, Fix, SeverityRule, Step, describe_groups, group_by, packages,
};
use crate::matrix::libraries;
use crate::python::inspect::{Package, PackageId};
use crate::source::paths;
use crate::stack::survey::{LabelledPath, Survey};
use crate::text::{count, list, list_first};
use crate::version::Version;

const LATER_RELEASE: SeverityRule = SeverityRule::warning(
    "later-release-stands-in",
    "the file is a later release of the same library, and the driver runs its CUDA too",
);

#[derive(Debug, Clone)]
struct OverwrittenFile {
    file: LabelledPath,
    writer: PackageId,
    reason: OwnerReason,
}

#[derive(Serialize)]
struct Evidence<'a> {
    files: Vec<FileEvidence<'a>>,
}

#[derive(Serialize)]
struct FileEvidence<'a> {
    file: &'a str,
    written_by: String,
    belongs_to: String,
}

/// A load that fails on the file is folded into this finding, and makes it an error in any case.
pub fn check(survey: &Survey) -> Vec<Finding> {
    let faults = survey.integrity.conflicts.iter().filter_map(|shared| {
        let Overlap::Overwritten { owner, writer, reason } = file_owners::classify(survey, shared)
        else {
            return None;
        };
        let file = survey.file_name(&shared.path);
        let fault = Fault::new(
            Code::FileOverwritten,
            OverwrittenFile { file, writer: writer.id(), reason },
        )
        .in_package(owner.id())
        .involving([&writer.name])
        .rule_if(can_replace(writer, owner), LATER_RELEASE);
        Some(fault.explains([Cause::File(shared.path.clone())]))
    });
    describe_groups(group_by(faults, file_owners::vendor), survey, describe)
}

/// Returns whether `writer` is a later release of the same self-contained library, for an earlier CUDA.
fn can_replace(writer: &Package, owner: &Package) -> bool {
    let versions = |package: &Package| {
        libraries::shared_wheel_major(&package.name).zip(Version::parse_prefix(&package.version))
    };
    let (Some((cuda, release)), Some((old_cuda, old_release))) =
        (versions(writer), versions(owner))
    else {
        return false;
    };
    let is_later = release > old_release && release.major() == old_release.major();
    writer.requires.is_empty() && cuda < old_cuda && is_later
}

fn describe(faults: &[Fault<OverwrittenFile>], survey: &Survey) -> Finding {
    let writers = faults.iter().map(|fault| &fault.writer).unique().collect_vec();
    let (files, owners) = (count(faults.len(), "file"), list_first(packages(faults), 2));
    let why = match &faults[0].reason {
        OwnerReason::Preferred(rule) => {
            Some(format!("{} is the one that is meant: {}", rule.package, rule.reason))
        }
        OwnerReason::RequiredBy(user) => {
            Some(format!("{user} requires the package that lost them"))
        }
        OwnerReason::SuitsTorch(torch) => {
            libraries::shared_wheel_major(&writers[0].name).map(|major| {
                let names = faults.iter().map(|fault| paths::file_name(&fault.file.path));
                let titles = names.filter_map(|name| Some(&libraries::cuda_library(&name)?.title));
                format!("torch {torch} now loads CUDA {major}'s {}", list(titles.unique()))
            })
        }
    };
    let evidence = faults.iter().map(|fault| FileEvidence {
        file: &fault.file.relative,
        written_by: fault.writer.pin(),
        belongs_to: fault.package.iter().map(PackageId::pin).collect(),
    });
    let steps = [
        Step::Uninstall { packages: writers.iter().map(|writer| writer.name.clone()).collect() },
        package_fixes::reinstall(&package_fixes::published(faults, survey)),
    ];
    Finding::from_faults(
        faults,
        format!("{} overwrote {files} of {owners}", list_first(&writers, 2)),
    )
    .at(&faults[0].file.path, None)
    .details("why", why)
    .details("files", faults.iter().map(|fault| fault.file.relative.clone()))
    .evidence(Evidence { files: evidence.collect() })
    .fix(Fix::new(
        "remove the intruder, which deletes the shared files, then write them again",
        steps,
    ))
}
