//! `unusable-library`: a shared object that the loader cannot read.

use itertools::Itertools;

use crate::checks::environment::package_fixes;
use crate::checks::{Cause, Code, Fault, Finding, by_package, describe_groups};
use crate::native::elf::ElfError;
use crate::stack::survey::{LabelledPath, LoadStatus, Survey};

#[derive(Debug, Clone)]
struct DamagedObject {
    file: LabelledPath,
    error: ElfError,
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    let faults =
        survey.objects.iter().filter(|object| object.is_non_optional()).filter_map(|object| {
            let LoadStatus::Unusable(error) = &object.status else { return None };
            let damaged =
                DamagedObject { file: survey.file_name(&object.file.path), error: error.clone() };
            let fault = Fault::new(Code::UnusableLibrary, damaged)
                .in_object(object)
                .follows_from([Cause::File(object.file.path.clone())]);
            Some(fault.explains([Cause::Library(object.file.name().to_owned())]))
        });
    describe_groups(by_package(faults), survey, describe)
}

fn describe(faults: &[Fault<DamagedObject>], survey: &Survey) -> Finding {
    let DamagedObject { file, error } = &faults[0].evidence;
    let files = faults.iter().map(|fault| fault.file.relative.clone()).collect_vec();
    let paths = faults.iter().map(|fault| &fault.file.path);
    Finding::from_faults(faults, format!("{} cannot be loaded: {error}", file.relative))
        .at(&file.path, None)
        .files(&files)
        .details("files", files)
        .fixes(package_fixes::restore_conda_files(paths, &survey.environment))
        .fix(package_fixes::restore_files(faults, survey))
}
