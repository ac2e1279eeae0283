//! `file-overwritten`, as a note: native files that several packages list, with no known harm.

use itertools::Itertools;

use super::file_owners::{self, Overlap};
use crate::checks::{Code, Fault, Finding, group_by};
use crate::stack::survey::Survey;
use crate::stack::survey::integrity::FileConflict;
use crate::text::{count, list};

pub fn check(survey: &Survey) -> Vec<Finding> {
    let harmless = (survey.integrity.conflicts.iter())
        .filter(|file| matches!(file_owners::classify(survey, file), Overlap::Harmless))
        .filter(|file| !survey.mixed_modules.iter().any(|it| it.is_between(&file.claimants)));
    let groups = group_by(harmless, |file| package_names(file));
    groups.iter().map(|files| describe(files, survey)).collect()
}

fn package_names(file: &FileConflict) -> Vec<&str> {
    file.claimants.iter().map(|package| package.name.as_str()).collect()
}

fn describe(shared: &[&FileConflict], survey: &Survey) -> Finding {
    let files = shared.iter().map(|file| survey.environment.display_path(&file.path)).collect_vec();
    let writers =
        shared.iter().map(|it| it.winner.as_ref().map_or("something else", |it| &it.name));
    let (packages, writers) = (package_names(shared[0]), list(writers.unique()));
    let message = format!(
        "{} share {}, last written by {writers}",
        list(&packages),
        count(files.len(), "file")
    );
    Fault::note(Code::FileOverwritten, ()).involving(packages).finding(message).files(&files)
}
