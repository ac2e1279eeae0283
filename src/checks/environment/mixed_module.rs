//! `file-overwritten`: a module that holds the Python files of two packages.

use itertools::Itertools;
use serde::Serialize;

use super::file_owners::{self, Overlap};
use crate::checks::environment::package_fixes;
use crate::checks::{Cause, Code, Fault, Finding, Fix, SeverityRule, Step};
use crate::python::import::Entry;
use crate::python::inspect::PackageId;
use crate::stack::survey::Survey;
use crate::stack::survey::integrity::FileConflict;
use crate::stack::survey::mixed_modules::MixedModule;
use crate::text::count;
use crate::version::Version;

const NEWER_CODE: SeverityRule = SeverityRule::error(
    "newer-code-left",
    "the Python code of a later release is left beside an earlier release's compiled code",
);
const MIXED_IMPORT: SeverityRule =
    SeverityRule::warning("mixed-code-imported", "an entry point imports the module");
const MIXED_ONLY: SeverityRule =
    SeverityRule::note("mixed-code-unused", "no entry point is seen to import the module");

#[derive(Serialize)]
struct Evidence<'a> {
    module: &'a str,
    written_by: String,
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    // Another check reports the packages whose native files show which of them is wanted.
    let is_left = |mixed: &&MixedModule| {
        native_conflicts(survey, mixed)
            .all(|file| matches!(file_owners::classify(survey, file), Overlap::Harmless))
    };
    // The packages of an old-style namespace each ship its `__init__.py`, and any copy will do.
    let may_matter = |mixed: &&MixedModule| {
        let mut failures = survey.imports.failures.iter();
        !mixed.overwritten.iter().all(|file| file.ends_with(format!("{}/__init__.py", mixed.name)))
            || native_conflicts(survey, mixed).next().is_some()
            || failures.any(|failure| failure.top_level_modules().contains(&*mixed.name))
    };
    survey
        .mixed_modules
        .iter()
        .filter(is_left)
        .filter(may_matter)
        .map(|mixed| describe(mixed, survey))
        .collect()
}

fn native_conflicts<'a>(
    survey: &'a Survey,
    mixed: &'a MixedModule,
) -> impl Iterator<Item = &'a FileConflict> {
    survey.integrity.conflicts.iter().filter(|file| mixed.is_between(&file.claimants))
}

fn describe(mixed: &MixedModule, survey: &Survey) -> Finding {
    let MixedModule { name, overwritten, leftovers, .. } = mixed;
    let (writer, loser) = (mixed.writer.id(), mixed.loser.id());
    let is_imported = survey.imports.has_imported(name);
    // Versions can be compared, and one package can replace the other, only within one project.
    let is_one_project = native_conflicts(survey, mixed).next().is_some();
    let version = |package: &PackageId| Version::parse_prefix(package.version_text());
    let is_newer = version(&loser) > version(&writer);
    let is_broken = is_imported && is_one_project && is_newer && !leftovers.is_empty();
    let fix = match (is_one_project, is_newer) {
        (true, true) => keep_one(&loser, &writer),
        (true, false) => keep_one(&writer, &loser),
        (false, _) => {
            Fix::advice("uninstall the one that you do not need, then reinstall the other")
        }
    };
    let relative = |file: &_| survey.environment.display_path(file);
    let mut fault = Fault::new(Code::FileOverwritten, ())
        .in_package(loser.clone())
        .involving([&writer.name])
        .rule_if(is_broken, NEWER_CODE)
        .rule(if is_imported { MIXED_IMPORT } else { MIXED_ONLY })
        .likely_if(is_broken)
        .explains([Cause::Module(name.clone())]);
    fault.failing_entry = Some(Entry::Module(name.clone()));
    fault
        .finding(format!(
            "{writer} overwrote {} of {loser}, so {name} is a mix of both",
            count(overwritten.len(), "Python file")
        ))
        .files(&overwritten.iter().map(|it| relative(it.as_path())).collect_vec())
        .details("left over", leftovers.iter().map(|it| relative(it.as_path())))
        .evidence(Evidence { module: name, written_by: writer.pin() })
        .fix(fix)
}

fn keep_one(kept: &PackageId, removed: &PackageId) -> Fix {
    let uninstall = Step::Uninstall { packages: vec![removed.name.clone()] };
    let summary = format!("keep {} alone, and write its files again", kept.name);
    Fix::new(summary, [uninstall, package_fixes::reinstall(&[kept])])
}
