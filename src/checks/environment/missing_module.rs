//! `missing-module`: an entry point imports a module that does not exist.

use serde::Serialize;

use super::import_failure::{
    change_release, consumer_label, describe, distinct_failures, meet_requirement,
};
use crate::checks::{Cause, Code, Finding, Fix, Step};
use crate::matrix::modules;
use crate::python::import;
use crate::python::inspect::{normalise, requirement_name};
use crate::python::requirements::Requirement;
use crate::stack::survey::Survey;
use crate::stack::survey::entry_imports::ImportFailure;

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
                let advice = || Fix::advice(format!("install the package that provides {module}"));
                (
                    format!("{consumer} needs the {kind} {module}, which is not installed"),
                    vec![install_provider(survey, failure, module).unwrap_or_else(advice)],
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

/// Installs a package that the consumer declares for `module`, or else the one that is known to have it.
/// No other name is safe to install, since a package named like a module may be a stranger's.
fn install_provider(survey: &Survey, failure: &ImportFailure, module: &str) -> Option<Fix> {
    let known = modules::providers(module);
    let mut names = known.iter().map(|it| requirement_name(it)).chain([normalise(module)]);
    let declared = names.find_map(|name| meet_requirement(survey, failure, &name));
    let usual = known.first().and_then(|line| Requirement::parse(line));
    let packages = &survey.environment.packages;
    match usual {
        // What the consumer declares may allow a release that no longer has the module.
        Some(usual) if declared.is_none() || !usual.versions.is_empty() => {
            let is_met = packages.get(&usual.name).is_some_and(|it| usual.allows(&it.version));
            let summary = format!("install {usual}, which has {module}");
            (!is_met).then(|| Fix::new(summary, [Step::install([usual.to_string()])]))
        }
        _ => declared,
    }
}
