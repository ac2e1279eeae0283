//! The parts in which people read a plan, in any format.

use indicatif::DecimalBytes;
use itertools::Itertools;

use crate::checks::{Finding, Fix};
use crate::fix::{Conflict, PackageChange, Plan};
use crate::report::{Report, Table};
use crate::text::{count, quote, some};

pub(super) enum Part<'a> {
    Heading(String),
    Table(Table),
    Commands(&'a [String]),
    Diff(&'a str),
    /// Each after its label.
    Lines(Vec<(&'static str, String)>),
    Fixes(&'a [Fix]),
}

/// A finding's own fixes would compete with a plan that has answered for it.
pub(super) fn own_fixes<'a>(finding: &'a Finding, report: &Report) -> &'a [Fix] {
    let is_answered = |plan: &Plan| {
        let remains = plan.remaining.iter().any(|it| it.message == finding.message);
        let is_touched = plan.changes.iter().any(|it| finding.packages.contains(&it.package));
        let has_conflict = plan.conflicts.iter().any(|it| it.need == finding.message);
        plan.applied.is_none()
            && (has_conflict || !remains && (is_touched || report.fails(finding)))
    };
    if report.plan.as_ref().is_some_and(is_answered) { &[] } else { &finding.fixes }
}

pub(super) fn parts(plan: &Plan, verbose: bool) -> Vec<Part<'_>> {
    let mut parts = vec![Part::Heading(heading(plan))];
    let (shown, implied): (Vec<_>, Vec<_>) =
        plan.changes.iter().partition(|it| verbose || !it.is_implied);
    let others = (!implied.is_empty()).then(|| {
        let names = some(implied.iter().map(|it| &it.package), 2);
        vec![
            format!("{} more", implied.len()),
            String::new(),
            String::new(),
            format!("they follow from those: {names}"),
        ]
    });
    let rows = shown.into_iter().map(row).chain(others).collect_vec();
    // `--apply` showed the changes before it made them.
    let is_news = verbose || plan.applied.is_none();
    parts.extend(
        (is_news && !rows.is_empty())
            .then(|| Part::Table(Table::new(&["Package", "From", "To", "Why"], rows))),
    );
    parts.extend(plan.edits.iter().filter(|_| is_news).map(|edit| Part::Diff(&edit.diff)));
    match &plan.applied {
        None => parts.push(Part::Commands(&plan.commands)),
        Some(applied) => {
            parts.push(Part::Lines(
                applied
                    .undo
                    .iter()
                    .map(|script| ("to undo", format!("bash {}", quote(script))))
                    .collect(),
            ));
            if !applied.left.is_empty() {
                parts.extend([
                    Part::Heading("Left for you to run".into()),
                    Part::Commands(&applied.left),
                ]);
            }
        }
    }
    let remaining = plan
        .remaining
        .iter()
        .filter(|it| plan.conflicts.iter().all(|conflict| conflict.need != it.message));
    let lines = (plan.unverified.iter().map(|why| ("not checked", why.clone())))
        .chain(remaining.map(|it| ("remains", it.message.clone())))
        .chain(plan.not_considered.iter().map(|what| ("not considered", what.clone())));
    parts.push(Part::Lines(lines.collect()));
    for Conflict { need, against, nearest, fixes } in &plan.conflicts {
        let lines = against
            .iter()
            .map(|it| ("because", it.clone()))
            .chain(nearest.iter().map(|it| ("nearest", it.clone())));
        parts.extend([
            Part::Heading(format!("No plan fixes this: {need}")),
            Part::Lines(lines.collect()),
            Part::Fixes(fixes),
        ]);
    }
    parts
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
    let to = if to == from { "the same, anew" } else { to.as_deref().unwrap_or("removed") };
    [package, from.as_deref().unwrap_or("-"), to, why].map(str::to_owned).into()
}
