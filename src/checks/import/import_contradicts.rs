//! `import-contradicts`: a module that was imported although some of its files were predicted to fail.

use itertools::Itertools;
use serde::Serialize;

use super::run::{ImportRun, is_predicted_to_fail, objects_of};
use crate::checks::{Code, Finding};
use crate::machine::probes::import::Event;
use crate::source::paths;
use crate::stack::survey::Survey;

#[derive(Serialize)]
struct Evidence {
    loaded: bool,
}

pub fn check(survey: &Survey, run: &ImportRun, _: bool) -> Vec<Finding> {
    let findings = run.outcome.answers.iter().filter_map(|event| {
        let (Event::Imported { module, .. }, mapped) = (event, run.loaded_files()?) else { return None };
        let failing = objects_of(survey, module).filter(|it| is_predicted_to_fail(it)).collect_vec();
        let loaded = failing.iter().find(|it| mapped.iter().any(|path| path.ends_with(&it.file.relative)));
        let file = &loaded.or(failing.first())?.file.relative;
        let message = match loaded {
            Some(_) => format!("{file} loaded, which contradicts the static verdict"),
            None => format!(
                "`import {module}` worked without loading {file}: the package hides the failure, or meets it later"
            ),
        };
        let finding = Finding::warning(Code::ImportContradicts, message)
            .package(failing[0].package.name.as_str())
            .evidence(Evidence { loaded: loaded.is_some() });
        Some(finding.files(&failing.iter().map(|it| paths::text(&it.file.path)).collect_vec()))
    });
    findings.collect()
}
