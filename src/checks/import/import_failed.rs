//! `import-failed`: a module that the real interpreter could not import.

use itertools::Itertools;
use serde::Serialize;

use super::run::{ImportRun, is_predicted_to_fail, objects_of};
use crate::checks::{
    Cause, Check, Code, Fault, Finding, Findings, Fix, Setting, SeverityRule, Skipped,
};
use crate::machine::probes::child::Finished;
use crate::machine::probes::import::Event;
use crate::matrix::libraries;
use crate::python::import::Entry;
use crate::python::inspect::PackageId;
use crate::stack::survey::Survey;
use crate::stack::survey::entry_points::EntryRole;
use crate::text::first_lines;

const BUNDLED_EXTRA: SeverityRule = SeverityRule::warning(
    "bundled-extra",
    "it was not named, and is not its package's only module",
);

#[derive(Serialize)]
struct Evidence<'a> {
    module: &'a str,
    predicted: bool,
    #[serde(flatten)]
    output: Output<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Output<'a> {
    Traceback(&'a str),
    /// The interpreter crashed or hung.
    Stderr(&'a str),
}

pub fn check(survey: &Survey, run: &ImportRun, is_expected: bool) -> Findings {
    let (Finished { answers, ending, stderr, .. }, mut findings) =
        (&run.outcome, Findings::default());
    for event in answers {
        let Event::Failed { module, error, traceback } = event else { continue };
        if let Some(library) = missing_driver_library(traceback).filter(|_| run.assumes_driver) {
            let reason = format!("{module} needs the driver's {library}, which this machine lacks");
            findings.skip(Check::Import, reason);
            continue;
        }
        let is_extra = !run.is_named && is_extra(survey, module, error, answers);
        let evidence = Evidence {
            module,
            predicted: is_expected && !is_extra,
            output: Output::Traceback(traceback),
        };
        let is_absent = error.ends_with(&format!("No module named '{module}'"));
        findings.add(describe(survey, evidence, &first_lines(error), is_extra, is_absent));
    }
    if run.loaded_files().is_none() {
        let module =
            if let Some(Event::Starting { module }) = answers.last() { module } else { "site" };
        let evidence = Evidence { module, predicted: is_expected, output: Output::Stderr(stderr) };
        findings.add(describe(
            survey,
            evidence,
            &format!("the interpreter {ending}"),
            false,
            false,
        ));
    }
    if answers.iter().all(|event| matches!(event, Event::Starting { .. } | Event::Loaded { .. })) {
        let reason = "no entry point was found; name the modules after";
        findings.add(Skipped::new(Check::Import, reason).naming(Setting::IMPORT));
    }
    findings
}

fn describe(
    survey: &Survey,
    evidence: Evidence,
    error: &str,
    is_extra: bool,
    is_absent: bool,
) -> Finding {
    let Evidence { module, predicted, .. } = evidence;
    let explain = "pipe the traceback to `stackcheck explain -`; --format json has it whole";
    let (surprise, advice) = if is_extra {
        let surprise = "it is not its package's only module";
        (Some(surprise), format!("if you use it, {explain}"))
    } else if is_absent {
        (None, "check its name, or install it".into())
    } else if predicted {
        (None, "fix the other errors first".into())
    } else {
        (Some("the files showed no fault: this contradicts the static verdict"), explain.into())
    };
    let package = package_of(survey, module);
    Fault::new(Code::ImportFailed, ())
        .in_package(package.cloned())
        .rule_if(is_extra, BUNDLED_EXTRA)
        .follows_from(package.filter(|_| !is_extra).map(|it| Cause::Extension(it.name.clone())))
        .finding(format!("`import {module}` failed: {error}"))
        .details("but", surprise.map(str::to_owned))
        .evidence(evidence)
        .fix(Fix::advice(advice))
}

fn missing_driver_library(traceback: &str) -> Option<&str> {
    let pieces = traceback.split(": cannot open shared object file").tuple_windows();
    let mut names = pieces.filter_map(|(before, _)| before.rsplit([' ', '\n']).next());
    names.find(|name| libraries::is_driver_library(name))
}

/// Returns whether a package is of use even though this module, which nobody named, fails.
fn is_extra(survey: &Survey, module: &str, error: &str, events: &[Event]) -> bool {
    match survey.imports.roles.get(&Entry::Module(module.into())) {
        Some(EntryRole::MainModule) => false,
        Some(role) if module.contains('.') || package_of(survey, module).is_none() => {
            role.is_optional(error.contains("No module named"))
        }
        _ => is_bundled_extra(survey, module, events),
    }
}

/// Wheels bundle secondary modules with needs of their own, such as a compiler. A module counts as one
/// if its files are sound, and another module of its package shows whether that package works.
fn is_bundled_extra(survey: &Survey, module: &str, events: &[Event]) -> bool {
    let will_fail = |module| objects_of(survey, module).any(is_predicted_to_fail);
    if module == "torch" || will_fail("torch") || will_fail(module) {
        return false;
    }
    let package = package_of(survey, module);
    events.iter().any(|event| match event {
        Event::Imported { module, .. } => package_of(survey, module) == package,
        Event::Failed { module, .. } => package_of(survey, module) == package && will_fail(module),
        _ => false,
    })
}

fn package_of<'a>(survey: &'a Survey, module: &'a str) -> Option<&'a PackageId> {
    objects_of(survey, module).next().map(|object| &object.package)
}
