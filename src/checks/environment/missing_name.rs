//! `missing-name`: an entry point uses a name that its module does not have.

use serde::Serialize;

use super::import_failure::{change_release, consumer_label, describe, distinct_failures};
use crate::checks::{Code, Finding};
use crate::python::import::Cause;
use crate::stack::survey::Survey;

#[derive(Serialize)]
struct Evidence<'a> {
    module: &'a str,
    name: &'a str,
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    let findings = distinct_failures(survey).filter_map(|failure| {
        let Cause::MissingName { name, module, file } = &failure.failure.cause else { return None };
        let installation = &survey.environment.installation;
        let is_on_import_path =
            survey.environment.import_path.iter().any(|it| file.starts_with(it));
        let python = installation
            .version
            .filter(|_| !is_on_import_path && file.starts_with(&installation.base_prefix));
        let provider = match (&failure.provider, python) {
            (Some(provider), _) => provider.to_string(),
            (None, Some(python)) => format!("Python {}", python.major_minor()),
            (None, None) => survey.environment.display_path(file),
        };
        let consumer = consumer_label(survey, failure);
        let message = format!("{consumer} needs {module}.{name}, which {provider} does not have");
        let finding = describe(survey, failure, Code::MissingName, message);
        Some(
            finding
                .evidence(Evidence { module, name })
                .fixes(change_release(survey, failure, "has it")),
        )
    });
    findings.collect()
}
