//! What a real import showed, held against what was predicted.

use std::fmt::Debug;
use std::path::PathBuf;

use itertools::Itertools;

use crate::checks::fault::{Fault, Groups, separately};
use crate::checks::{Cause, Code, Omission};
use crate::machine::probes::child::{Ending, Finished};
use crate::machine::probes::import::Event;
use crate::matrix::{Need, libraries};
use crate::python::inspect::PackageId;
use crate::stack::survey::{SharedObject, Survey};

/// One run of the real interpreter.
#[derive(Debug)]
pub struct ImportRun {
    pub outcome: Finished<Event>,
    /// Whether the user named the modules.
    pub is_named: bool,
    /// Whether the driver's libraries counted as present, which they need not be on this machine.
    pub assumes_driver: bool,
}

/// A module that the real interpreter could not import.
#[derive(Debug, Clone)]
pub struct FailedImport {
    pub module: String,
    pub error: ImportError,
    pub was_predicted: bool,
    /// Whether it is a further module that its package bundles, and that the user did not name.
    pub is_extra: bool,
}

/// How an import failed.
#[derive(Debug, Clone)]
pub enum ImportError {
    Raised {
        error: String,
        traceback: String,
    },
    /// The interpreter crashed or hung.
    Ended {
        ending: Ending,
        stderr: String,
    },
}

/// A module that was imported although some of its files were predicted to fail.
#[derive(Debug, Clone)]
pub struct ContradictedVerdict {
    pub module: String,
    pub doomed: Vec<PathBuf>,
    /// One of those that did load, or else the first.
    pub file: String,
    pub did_load: bool,
}

/// torch, the packages that link to it, and any that are predicted to fail.
pub fn default_modules(survey: &Survey) -> Vec<String> {
    let chosen = survey
        .objects
        .iter()
        .filter(|object| object.links_to_torch() || is_doomed(object) || object.needs_numpy_1);
    let names = chosen
        .map(|object| {
            object
                .need
                .as_ref()
                .and_then(|need| need.importer.as_deref())
                .unwrap_or(object.file.top_level())
        })
        .filter(|name| !name.contains('-'));
    let torch = survey.torch().map(|_| "torch");
    torch.into_iter().chain(names).unique().map(str::to_owned).collect()
}

pub(super) fn failures(
    survey: &Survey,
    run: &ImportRun,
    was_predicted: bool,
) -> Groups<FailedImport> {
    let Finished { answers, ending, stderr, .. } = &run.outcome;
    let raised = answers.iter().filter_map(|event| {
        let Event::Failed { module, error, traceback } = event else { return None };
        let is_extra = !run.is_named && is_an_extra(survey, module, answers);
        let error = ImportError::Raised { error: error.clone(), traceback: traceback.clone() };
        run.missing_driver(traceback).is_none().then_some((module.as_str(), error, is_extra))
    });
    let interrupted = match answers.last() {
        Some(Event::Loaded { .. }) => None,
        Some(Event::Starting { module }) => Some(module.as_str()),
        _ => Some("site"),
    };
    let ended = interrupted.map(|module| {
        (module, ImportError::Ended { ending: ending.clone(), stderr: stderr.clone() }, false)
    });
    separately(raised.chain(ended).map(|(module, error, is_extra)| {
        let failed = FailedImport {
            module: module.to_owned(),
            error,
            was_predicted: was_predicted && !is_extra,
            is_extra,
        };
        let package = package_of(survey, module);
        let cause =
            package.filter(|_| !is_extra).map(|package| Cause::Extension(package.name.clone()));
        Fault::new(Code::ImportFailed, failed).of(package.cloned()).follows_from(cause)
    }))
}

pub(super) fn contradictions(survey: &Survey, run: &ImportRun) -> Groups<ContradictedVerdict> {
    let Some(Event::Loaded { paths: loaded }) = run.outcome.answers.last() else {
        return Vec::new();
    };
    separately(run.outcome.answers.iter().filter_map(|event| {
        let Event::Imported { module, .. } = event else { return None };
        let doomed = objects_of(survey, module).filter(|object| is_doomed(object)).collect_vec();
        let survivor = doomed
            .iter()
            .find(|object| loaded.iter().any(|path| path.ends_with(&object.file.relative)));
        let contradicted = ContradictedVerdict {
            module: module.clone(),
            file: survivor.or(doomed.first())?.file.relative.clone(),
            doomed: doomed.iter().map(|object| object.file.path.clone()).collect(),
            did_load: survivor.is_some(),
        };
        Some(Fault::new(Code::ImportContradicts, contradicted).of(doomed[0].package.clone()))
    }))
}

pub(super) fn omissions(run: &ImportRun) -> Vec<Omission> {
    let answers = &run.outcome.answers;
    let for_want_of_driver = answers.iter().filter_map(|event| {
        let Event::Failed { module, traceback, .. } = event else { return None };
        Some(Omission::ImportNeedsDriver {
            module: module.clone(),
            library: run.missing_driver(traceback)?.to_owned(),
        })
    });
    let is_idle =
        answers.iter().all(|event| matches!(event, Event::Starting { .. } | Event::Loaded { .. }));
    for_want_of_driver.chain(is_idle.then_some(Omission::NothingToImport)).collect()
}

impl FailedImport {
    /// Whether Python found no module of that name at all.
    pub fn is_absent(&self) -> bool {
        let ending = format!("No module named '{}'", self.module);
        matches!(&self.error, ImportError::Raised { error, .. } if error.ends_with(&ending))
    }
}

impl ImportRun {
    /// Whether the interpreter ended up with this file, or a later version in its name.
    pub(super) fn has_loaded(&self, file: &str) -> bool {
        let Some(Event::Loaded { paths }) = self.outcome.answers.last() else { return false };
        let (whole, longer) = (format!("/{file}"), format!("/{file}."));
        paths.iter().any(|path| path.ends_with(&whole) || path.contains(&longer))
    }

    /// A module for NumPy 1 is mapped before it fails, so only its import tells.
    pub(super) fn disproves(&self, fault: &Fault<dyn Debug>) -> bool {
        let Some((file, need)) = fault.loaded_file.as_ref().zip(fault.need.as_ref()) else {
            return false;
        };
        let is_imported = |importer: &String| {
            self.outcome.answers.iter().any(|event| matches!(event, Event::Imported { module, .. } if format!("{module}.").starts_with(&format!("{importer}."))))
        };
        fault.code != Code::DriverLacksSymbol
            && (fault.code != Code::NumpyAbi && self.has_loaded(file)
                || need.importer.as_ref().is_some_and(is_imported))
    }

    /// The driver's library that the real loader missed, if that is no fault here.
    fn missing_driver<'t>(&self, traceback: &'t str) -> Option<&'t str> {
        let before_each = traceback.split(": cannot open shared object file").tuple_windows();
        let mut missed = before_each.filter_map(|(text, _)| text.rsplit([' ', '\n']).next());
        missed.find(|name| self.assumes_driver && libraries::is_driver_library(name))
    }
}

/// Wheels bundle further modules with needs of their own, such as a compiler. A module counts as
/// one if its files are sound, and another module of its package tells how that package fares.
fn is_an_extra(survey: &Survey, module: &str, answers: &[Event]) -> bool {
    let has_doomed_files = |module| objects_of(survey, module).any(is_doomed);
    if module == "torch" || has_doomed_files("torch") || has_doomed_files(module) {
        return false;
    }
    let package = package_of(survey, module);
    answers.iter().any(|event| match event {
        Event::Imported { module, .. } => package_of(survey, module) == package,
        Event::Failed { module, .. } => {
            package_of(survey, module) == package && has_doomed_files(module)
        }
        _ => false,
    })
}

fn is_doomed(object: &SharedObject) -> bool {
    object.fails() && object.need.as_ref().is_some_and(|need| need.level == Need::Required)
}

fn package_of<'a>(survey: &'a Survey, module: &'a str) -> Option<&'a PackageId> {
    objects_of(survey, module).next().map(|object| &object.package)
}

fn objects_of<'a>(survey: &'a Survey, module: &'a str) -> impl Iterator<Item = &'a SharedObject> {
    survey
        .objects
        .iter()
        .filter(move |object| module.split('.').next() == Some(object.file.top_level()))
}
