//! `optional-object`: files that do not load and may not be needed, listed so that nothing is hidden.

use serde::Serialize;

use super::load_error;
use crate::checks::{Code, Fault, Finding, by_package, describe_groups};
use crate::stack::survey::{LoadStatus, SharedObject, Survey};
use crate::text::count;

#[derive(Debug, Clone, Serialize)]
struct OptionalObject {
    file: String,
    problem: String,
    harmless_because: String,
}

#[derive(Serialize)]
struct Evidence<'a> {
    objects: Vec<&'a OptionalObject>,
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    let standard = survey.failing_stdlib_modules.iter().filter_map(|module| {
        let (file, problem) = (module.name.clone(), load_error::summarise(&module.load)?);
        let harmless_because = "only a program that imports it fails".into();
        Some(Fault::note(Code::OptionalObject, OptionalObject { file, problem, harmless_because }))
    });
    describe_groups(
        by_package(standard.chain(survey.objects.iter().filter_map(fault))),
        survey,
        describe,
    )
}

fn fault(object: &SharedObject) -> Option<Fault<OptionalObject>> {
    let mut needs = [&object.need, &object.need_apart_from_torch].into_iter().flatten();
    let need = needs
        .find(|need| !need.is_non_optional() && object.non_optional_failures().next().is_none())?;
    let problem = match &object.status {
        LoadStatus::OtherPlatform(platform) => format!("built for {platform}"),
        LoadStatus::Unusable(error) => error.to_string(),
        LoadStatus::Loaded(load) => load_error::summarise(load)?,
        LoadStatus::Dependency => return None,
    };
    let (file, harmless_because) = (object.file.relative.clone(), need.reason.clone());
    let fault =
        Fault::note(Code::OptionalObject, OptionalObject { file, problem, harmless_because });
    Some(fault.in_package(object.package.clone()))
}

fn describe(faults: &[Fault<OptionalObject>], _: &Survey) -> Finding {
    let owner =
        faults[0].package.as_ref().map_or("the standard library".into(), ToString::to_string);
    let objects = count(faults.len(), "object");
    let lines =
        faults.iter().map(|it| format!("{}: {} ({})", it.file, it.problem, it.harmless_because));
    Finding::from_faults(
        faults,
        format!("{owner} has {objects} that would not load, and may not be needed"),
    )
    .details("", lines)
    .evidence(Evidence { objects: faults.iter().map(|fault| &fault.evidence).collect() })
}
