//! The objects that do not load and do not matter, so that nothing is hidden.

use itertools::Itertools;

use crate::checks::Code;
use crate::checks::fault::{Fault, Groups, by_package};
use crate::native::elf::ElfError;
use crate::native::loader::{Failure, Load};
use crate::stack::survey::{FileNeed, SharedObject, Status, Survey};

/// A file that would not load, and may not be needed.
#[derive(Debug, Clone)]
pub struct OptionalObject {
    pub file: String,
    pub trouble: Trouble,
    pub harmless_because: String,
}

/// The first thing that keeps a file from loading.
#[derive(Debug, Clone)]
pub enum Trouble {
    BuiltFor(String),
    Unusable(ElfError),
    MissingLibraries(Vec<String>),
    MissingVersion(String),
    ExecutableStack,
    StaticTls,
    MissingSymbols(usize),
}

pub(super) fn objects(survey: &Survey) -> Groups<OptionalObject> {
    let standard = survey.standard_modules.iter().filter_map(|module| {
        let reason = "only a program that imports it fails".to_owned();
        let optional = OptionalObject {
            file: module.name.clone(),
            trouble: trouble_in(&module.load)?,
            harmless_because: reason,
        };
        Some(Fault::new(Code::OptionalObject, optional))
    });
    by_package(standard.chain(survey.objects.iter().filter_map(|object| {
        let optional = OptionalObject {
            harmless_because: excuse(object)?.reason.clone(),
            trouble: trouble(object)?,
            file: object.file.relative.clone(),
        };
        Some(Fault::new(Code::OptionalObject, optional).of(object.package.clone()))
    })))
}

/// Why no other check reports the file.
fn excuse(object: &SharedObject) -> Option<&FileNeed> {
    let needs = [&object.need, &object.need_apart_from_torch];
    let excuse = needs.into_iter().flatten().find(|need| !need.matters());
    excuse.filter(|_| object.failures_that_matter().next().is_none())
}

fn trouble(object: &SharedObject) -> Option<Trouble> {
    match &object.status {
        Status::Foreign(platform) => Some(Trouble::BuiltFor(platform.clone())),
        Status::Unusable(error) => Some(Trouble::Unusable(error.clone())),
        Status::Loaded(load) => trouble_in(load),
        Status::Dependency => None,
    }
}

pub(super) fn trouble_in(load: &Load) -> Option<Trouble> {
    let missing = load.missing_libraries().unique().map(str::to_owned).collect_vec();
    Some(match &load.errors.first()?.failure {
        _ if !missing.is_empty() => Trouble::MissingLibraries(missing),
        Failure::Version { version, .. } => Trouble::MissingVersion(version.clone()),
        Failure::ExecutableStack => Trouble::ExecutableStack,
        Failure::StaticTls(_) => Trouble::StaticTls,
        _ => Trouble::MissingSymbols(load.missing_symbols().count()),
    })
}
