//! What one run of the real interpreter showed.

use itertools::Itertools;

use crate::checks::{AnyFault, Cause, Code};
use crate::machine::probes::child::Finished;
use crate::machine::probes::import::Event;
use crate::matrix::Need;
use crate::stack::survey::{SharedObject, Survey};

#[derive(Debug)]
pub struct ImportRun {
    pub outcome: Finished<Event>,
    /// Whether the user named the modules.
    pub is_named: bool,
    /// Whether the checks assumed the driver's libraries, which this machine need not have.
    pub assumes_driver: bool,
}

/// Returns the modules to import if the user names none: the default entry points, torch, the
/// packages that link to it, and any that are predicted to fail.
pub fn default_modules(survey: &Survey) -> Vec<String> {
    let modules = (survey.objects.iter())
        .filter(|it| it.links_to_torch() || is_predicted_to_fail(it) || it.needs_numpy_1)
        .map(|it| {
            it.need.as_ref().and_then(|it| it.importer.as_deref()).unwrap_or(it.file.top_level())
        })
        .filter(|name| !name.contains('-'));
    let entries = survey.imports.evaluation.outcomes.iter().filter_map(|(entry, _)| entry.module());
    survey
        .torch()
        .map(|_| "torch")
        .into_iter()
        .chain(entries)
        .chain(modules)
        .unique()
        .map_into()
        .collect()
}

pub(super) fn is_predicted_to_fail(object: &SharedObject) -> bool {
    object.fails() && object.need.as_ref().is_some_and(|need| need.level == Need::Required)
}

/// Returns the shared objects in the top-level package of `module`.
pub(super) fn objects_of<'a>(
    survey: &'a Survey,
    module: &'a str,
) -> impl Iterator<Item = &'a SharedObject> {
    survey.objects.iter().filter(move |it| module.split('.').next() == Some(it.file.top_level()))
}

impl ImportRun {
    /// Returns the files that were mapped at the end, or `None` if the run did not get that far.
    pub(super) fn loaded_files(&self) -> Option<&[String]> {
        if let Event::Loaded { paths } = self.outcome.answers.last()? { Some(paths) } else { None }
    }

    /// Returns whether the interpreter did what `fault` predicts that it cannot.
    pub(super) fn disproves(&self, fault: &AnyFault) -> bool {
        if let Some(entry) = &fault.failing_entry {
            return entry.module().is_some_and(|module| self.has_imported(module));
        }
        let Some((file, need)) = fault.loaded_file.as_ref().zip(fault.need.as_ref()) else {
            let mut causes = fault.follows_from.iter();
            return causes
                .any(|cause| matches!(cause, Cause::Library(name) if self.has_loaded(name)));
        };
        let is_imported = need.importer.as_ref().is_some_and(|module| self.has_imported(module));
        match fault.code {
            // The run used this machine's driver, and not the target's.
            Code::DriverLacksSymbol => false,
            // A module for NumPy 1 is mapped before it fails.
            Code::NumpyAbi => is_imported,
            _ => is_imported || self.has_loaded(file),
        }
    }

    /// Returns whether `file` was mapped, under that name or with a longer version.
    fn has_loaded(&self, file: &str) -> bool {
        let (exact, longer) = (format!("/{file}"), format!("/{file}."));
        self.loaded_files()
            .into_iter()
            .flatten()
            .any(|it| it.ends_with(&exact) || it.contains(&longer))
    }

    fn has_imported(&self, package: &str) -> bool {
        self.outcome.answers.iter().any(|event| {
            let Event::Imported { module, .. } = event else { return false };
            format!("{module}.").starts_with(&format!("{package}."))
        })
    }
}
