//! `missing-module`: an entry point imports a module that does not exist.

use serde::Serialize;

use super::import_failure::{
    change_release, consumer_label, describe, distinct_failures, meet_requirement,
};
use crate::checks::{Cause, Code, Finding, Fix};
use crate::python::import;
use crate::python::inspect::normalise;
use crate::stack::survey::Survey;

#[derive(Serialize)]
struct Evidence<'a> {
    module: &'a str,
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    let findings = distinct_failures(survey).filter_map(|failure| {
        let (module, kind) = match &failure.failure.cause {
            import::Cause::MissingModule { name, .. } => (name, "module"),
            import::Cause::MissingDistribution(name) => (name, "package"),
            _ => return None,
        };
        let consumer = consumer_label(survey, failure);
        let (message, fixes) = match &failure.provider {
            Some(provider) if failure.consumer.as_ref() == Some(provider) => {
                let advice = format!(
                    "install {} again; if it is built from source, read the build's log",
                    provider.name
                );
                (format!("{consumer} lacks its own module {module}"), vec![Fix::advice(advice)])
            }
            Some(provider) => (
                format!("{consumer} needs the module {module}, which {provider} does not have"),
                change_release(survey, failure, "has it"),
            ),
            None => {
                let declared = meet_requirement(survey, failure, &normalise(module));
                let advice = || Fix::advice(format!("install the package that provides {module}"));
                (
                    format!("{consumer} needs the {kind} {module}, which is not installed"),
                    vec![declared.unwrap_or_else(advice)],
                )
            }
        };
        // Where it is an extension module that was lost, that finding has the better fix.
        let lost_files =
            survey.environment.packages.iter().flat_map(|package| &package.native_files);
        let is_this_module =
            |name: &str| name.starts_with(&format!("{}.", module.replace('.', "/")));
        let lost_files =
            lost_files.filter(|file| is_this_module(&survey.environment.display_path(&file.path)));
        let finding = describe(survey, failure, Code::MissingModule, message)
            .follows_from([Cause::Package(normalise(module))])
            .follows_from(lost_files.map(|file| Cause::File(file.path.clone())));
        Some(finding.evidence(Evidence { module }).fixes(fixes))
    });
    findings.collect()
}
