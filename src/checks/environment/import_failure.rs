//! What the checks of Python code share: one finding for each line that fails, with the way to it.

use itertools::Itertools;
use serde::Serialize;

use crate::checks::{Cause, Code, Fault, Finding, Fix, SeverityRule, Step};
use crate::python::import::Frame;
use crate::python::inspect::PackageId;
use crate::stack::survey::Survey;
use crate::stack::survey::entry_imports::ImportFailure;
use crate::stack::survey::entry_points::EntryRole;
use crate::text::first_lines;

const RAISED_BY_ENTRY: SeverityRule = SeverityRule::error(
    "raised-by-entry",
    "an entry point surely runs the line, and nothing catches the error",
);

const RAISED_BY_SIDE_ENTRY: SeverityRule = SeverityRule::warning(
    "raised-by-side-entry",
    "only a further module or console script of a package fails, which you may never run",
);

const NEEDS_EXTRA: SeverityRule = SeverityRule::note(
    "side-entry-needs-extra",
    "only a further module or console script of a package lacks it, as many do without an extra",
);

#[derive(Serialize)]
struct Evidence<'a> {
    entry: String,
    consumer: Option<String>,
    provider: Option<String>,
    traceback: Vec<Line<'a>>,
}

#[derive(Serialize)]
struct Line<'a> {
    module: &'a str,
    file: String,
    line: u32,
}

/// Returns the failures, each once, however many entry points it ends.
pub fn distinct_failures(survey: &Survey) -> impl Iterator<Item = &ImportFailure> {
    survey.imports.failures.iter().unique_by(|failure| (&failure.at.file, failure.at.line))
}

/// Returns how a message names the code that fails: by its package, or else by its file.
pub fn consumer_label(survey: &Survey, failure: &ImportFailure) -> String {
    let file = || survey.environment.display_path(&failure.at.file);
    failure.consumer.as_ref().map_or_else(file, PackageId::to_string)
}

/// Starts the finding for a failure.
pub fn describe(survey: &Survey, failure: &ImportFailure, code: Code, message: String) -> Finding {
    let ImportFailure { entry, failure: raised, at, consumer, provider, .. } = failure;
    let provider_name = provider.iter().map(|package| package.name.clone());
    let is_unmet = |name: &String| meet_requirement(survey, failure, name).is_some();
    let lacks_package = code == Code::MissingModule && provider.is_none();
    let rule = match failure.role {
        EntryRole::Secondary if lacks_package => NEEDS_EXTRA,
        role if role.is_optional(lacks_package) => RAISED_BY_SIDE_ENTRY,
        _ => RAISED_BY_ENTRY,
    };
    let mut fault = Fault::new(code, ())
        .in_package(consumer.clone())
        .involving(provider_name.clone())
        .rule(rule)
        .explains(provider_name.clone().filter(is_unmet).map(Cause::Package))
        .follows_from(provider_name.map(Cause::Hidden))
        .follows_from(failure.top_level_modules().map(|name| Cause::Module(name.into())));
    fault.failing_entry = Some(entry.clone());

    let relative = |frame: &Frame| survey.environment.display_path(&frame.file);
    let modules = raised.traceback.iter().filter(|frame| !frame.is_call).map(|frame| &frame.module);
    let traceback = raised.traceback.iter().map(|frame| Line {
        module: &frame.module,
        file: relative(frame),
        line: frame.line,
    });
    fault
        .finding(message)
        .at(&at.file, at.line as usize)
        .detail("fails", format!("`{entry}`"))
        .detail(
            "through",
            format!("{}, line {}", modules.chain([&at.module]).dedup().join(" > "), at.line),
        )
        .details("says", raised.message.as_deref().map(|text| first_lines(text.trim())))
        .evidence(Evidence {
            entry: entry.to_string(),
            consumer: consumer.as_ref().map(PackageId::pin),
            provider: provider.as_ref().map(PackageId::pin),
            traceback: traceback.collect(),
        })
}

/// Installs what the consumer itself declares of a package, if the environment does not have that.
pub fn meet_requirement(survey: &Survey, failure: &ImportFailure, name: &str) -> Option<Fix> {
    let (packages, consumer) = (&survey.environment.packages, failure.consumer.as_ref()?);
    let lines = packages.get(&consumer.name)?.named_requirements().filter(|(it, _)| *it == name);
    let (requirement, _) = lines
        .filter_map(|(_, line)| survey.markers.read_with_extra(line))
        .min_by_key(|(_, extra)| extra.is_some())?;
    let is_met = packages.get(name).is_some_and(|package| requirement.allows(&package.version));
    let summary = format!("install {requirement}, which {} asks for", consumer.name);
    (!is_met).then(|| Fix::new(summary, [Step::install([requirement.to_string()])]))
}

/// Returns the fixes for a provider that does not suit its consumer. `wanted` completes "a release
/// of the provider that ...".
pub fn change_release(survey: &Survey, failure: &ImportFailure, wanted: &str) -> Vec<Fix> {
    let (consumer, provider) = (failure.consumer.as_ref(), failure.provider.as_ref());
    let declared = provider.and_then(|provider| meet_requirement(survey, failure, &provider.name));
    let provider = provider.map(|it| format!("of {} that {wanted}", it.name));
    let other = consumer.filter(|it| failure.provider.as_ref() != Some(it));
    let other = other.map(|it| format!("of {} that does not need it", it.name));
    let releases = provider.into_iter().chain(other).join(", or ");
    let search = match consumer == failure.provider.as_ref() {
        true => Fix::advice(format!("install a release {releases}")),
        false => Fix::find_plan(format!("a release {releases}"), &[]),
    };
    let edit = consumer.is_none().then(|| Fix::advice("change that line"));
    declared.into_iter().chain((!releases.is_empty()).then_some(search)).chain(edit).collect()
}
