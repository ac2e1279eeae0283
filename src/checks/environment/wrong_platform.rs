//! `wrong-platform`: a module that was built for another Python or another processor.

use itertools::Itertools;
use serde::Serialize;

use crate::checks::environment::package_fixes;
use crate::checks::{Cause, Code, Fault, Finding, describe_groups, group_by, packages};
use crate::stack::survey::{LabelledPath, LoadStatus, Survey};
use crate::text::list_first;

#[derive(Debug, Clone, Serialize)]
struct ForeignObject {
    #[serde(skip)]
    file: LabelledPath,
    built_for: String,
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    let faults =
        survey.objects.iter().filter(|object| object.is_non_optional()).filter_map(|object| {
            let LoadStatus::OtherPlatform(built_for) = &object.status else { return None };
            let (file, built_for) = (survey.file_name(&object.file.path), built_for.clone());
            let fault = Fault::new(Code::WrongPlatform, ForeignObject { file, built_for })
                .in_object(object);
            Some(fault.follows_from([Cause::Wheel(object.package.name.clone())]))
        });
    describe_groups(group_by(faults, |fault| fault.built_for.clone()), survey, describe)
}

fn describe(faults: &[Fault<ForeignObject>], survey: &Survey) -> Finding {
    let (owners, built_for) = (list_first(packages(faults), 3), &faults[0].built_for);
    let python = survey.environment.installation.module_tag();
    let actual = python.as_deref().into_iter().chain([survey.platform.arch.name()]).join(" on ");
    let message =
        format!("the modules of {owners} were built for {built_for}, but this is {actual}");
    let files = faults.iter().map(|fault| fault.file.relative.clone()).collect_vec();
    Finding::from_faults(faults, message)
        .at(&faults[0].file.path, None)
        .files(&files)
        .details("files", files)
        .evidence(&faults[0].evidence)
        .fix(package_fixes::restore_files(faults, survey))
}
