//! Lays out a fix plan as blocks, which the text and Markdown formats render.

use indicatif::DecimalBytes;
use itertools::chain;

use crate::checks::{Finding, Fix};
use crate::fix::{Conflict, PackageChange, Plan};
use crate::report::{Report, Table};
use crate::text::{count, list_first, quote};

pub(super) enum Block<'a> {
    Heading(String),
    Table(Table),
    Commands(&'a [String]),
    Diff(&'a str),
    Lines(Vec<String>),
    Fixes(&'a [Fix]),
}

/// Returns a finding's fixes, unless they would compete with a plan that covers the finding.
pub(super) fn visible_fixes<'a>(finding: &'a Finding, report: &Report) -> &'a [Fix] {
    let covers_finding = |plan: &Plan| {
        let remains = plan.remaining.iter().any(|it| it.message == finding.message);
        let is_changed = plan.changes.iter().any(|it| finding.packages.contains(&it.package));
        let has_conflict = plan.conflicts.iter().any(|it| it.need == finding.message);
        plan.applied.is_none()
            && (has_conflict || !remains && (is_changed || report.is_failure(finding)))
    };
    if report.plan.as_ref().is_some_and(covers_finding) { &[] } else { &finding.fixes }
}

pub(super) fn blocks(plan: &Plan, verbose: bool) -> Vec<Block<'_>> {
    let mut blocks = vec![Block::Heading(heading(plan))];
    // `--apply` has already shown the changes, before making them.
    if verbose || plan.applied.is_none() {
        blocks.extend(changes_table(&plan.changes, verbose).non_empty().map(Block::Table));
        blocks.extend(plan.edits.iter().map(|edit| Block::Diff(&edit.diff)));
    }
    if let Some(applied) = &plan.applied {
        let undo = applied.undo.iter().map(|script| format!("to undo: bash {}", quote(script)));
        blocks.push(Block::Lines(undo.collect()));
        if !applied.left.is_empty() {
            blocks.push(Block::Heading("Left for you to run".into()));
            blocks.push(Block::Commands(&applied.left));
        }
    } else {
        blocks.push(Block::Commands(&plan.commands));
    }
    let has_conflict = |message: &str| plan.conflicts.iter().any(|it| it.need == message);
    let remaining = plan.remaining.iter().filter(|it| !has_conflict(&it.message));
    let caveats = chain!(
        plan.unverified.iter().map(|reason| format!("not checked: {reason}")),
        remaining.map(|error| format!("remains: {}", error.message)),
        plan.not_considered.iter().map(|it| format!("not considered: {it}")),
    );
    blocks.push(Block::Lines(caveats.collect()));
    for Conflict { need, against, nearest, fixes } in &plan.conflicts {
        let reasons = against.iter().map(|reason| format!("because: {reason}"));
        let lines = reasons.chain(nearest.iter().map(|it| format!("nearest: {it}")));
        let heading = Block::Heading(format!("No plan fixes this: {need}"));
        blocks.extend([heading, Block::Lines(lines.collect()), Block::Fixes(fixes)]);
    }
    blocks
}

/// Lists the changes. Unless `verbose` is set, those that follow from other changes share one row.
fn changes_table(changes: &[PackageChange], verbose: bool) -> Table {
    let (shown, implied): (Vec<_>, Vec<_>) =
        changes.iter().partition(|it| verbose || !it.is_implied);
    let last_row = (!implied.is_empty()).then(|| {
        let names = list_first(implied.iter().map(|it| &it.package), 2);
        let reason = format!("they follow from those: {names}");
        vec![format!("{} more", implied.len()), String::new(), String::new(), reason]
    });
    Table::new(&["Package", "From", "To", "Why"], shown.into_iter().map(row).chain(last_row))
}

fn heading(plan: &Plan) -> String {
    let size = (plan.download_bytes > 0)
        .then(|| format!(", with up to {} to download", DecimalBytes(plan.download_bytes)));
    let result = match (plan.verified, plan.remaining.len()) {
        (true, 0) => "the result was checked, and has no error".into(),
        (true, errors) => format!("the result was checked, and keeps {}", count(errors, "error")),
        (false, _) => "the result could not be checked in full".into(),
    };
    match &plan.applied {
        Some(applied) if applied.undo.is_some() => "Plan applied".into(),
        _ if plan.is_empty() => "Nothing needs to change".into(),
        _ if plan.commands.is_empty() => "No plan".into(),
        _ => format!("Plan{}: {result}", size.unwrap_or_default()),
    }
}

fn row(PackageChange { package, from, to, why, .. }: &PackageChange) -> Vec<String> {
    let to = if to == from { "reinstalled" } else { to.as_deref().unwrap_or("removed") };
    [package, from.as_deref().unwrap_or("-"), to, why].map(str::to_owned).into()
}
