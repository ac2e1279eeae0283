//! The wording that the formats share.

use itertools::Itertools;

use crate::checks::{Confidence, Detail, Finding, Layer, Severity};
use crate::report::{Entry, Report, Table};
use crate::text::{count, printable};

/// Such as `Failed: 1 error, 2 notes`.
pub(super) fn verdict(report: &Report) -> String {
    let outcome = if report.passed() { "Passed" } else { "Failed" };
    match tally(report.entries().iter().map(|entry| entry.finding)) {
        Some(tally) => format!("{outcome}: {tally}"),
        None => outcome.to_owned(),
    }
}

/// The table that opens a report: subjects by targets, or else the layers.
pub(super) fn overview(report: &Report) -> Option<Table> {
    if !report.parts.is_empty() {
        return Some(parts_table(report));
    }
    let result = |layer: Layer| {
        let findings = grave(report).filter(|finding| finding.code.page().layer == layer);
        let elsewhere = || Some(format!("see {}", report.failed_through.get(&layer)?.title()));
        tally(findings).or_else(elsewhere).unwrap_or_else(|| "ok".to_owned())
    };
    let rows = report.layers.iter();
    let rows = rows.map(|(&layer, found)| vec![layer.title().into(), found.clone(), result(layer)]);
    (!report.layers.is_empty()).then(|| Table::new(&["Layer", "Found", "Result"], rows))
}

/// The project and the parts of it that were checked, if the subject has one.
pub(super) fn scope(report: &Report) -> Option<String> {
    Some(report.scope.as_ref()?.summary(&report.subject)).filter(|it| !it.is_empty())
}

/// The same for each of a policy's subjects.
pub(super) fn scopes_of_parts(report: &Report) -> Option<Table> {
    let rows =
        report.parts.iter().filter_map(|part| Some(vec![part.subject.clone(), scope(part)?]));
    Some(Table::new(&["Subject", "Checked as"], rows.unique()))
        .filter(|table| !table.rows.is_empty())
}

fn parts_table(report: &Report) -> Table {
    let targets = report.parts.iter().filter_map(|part| part.target.as_deref()).unique();
    let header = ["Subject"].into_iter().chain(targets).collect_vec();
    let cell = |part: &Report| {
        let outcome = if report.accepts(part) { "pass" } else { "FAIL" };
        tally(grave(part)).map_or(outcome.to_owned(), |tally| format!("{outcome} ({tally})"))
    };
    let row = |parts: &[Report]| {
        [parts[0].subject.clone()].into_iter().chain(parts.iter().map(cell)).collect()
    };
    Table::new(&header, report.parts.chunks((header.len() - 1).max(1)).map(row))
}

fn grave(report: &Report) -> impl Iterator<Item = &Finding> {
    report.findings.iter().filter(|finding| finding.severity > Severity::Note)
}

fn tally<'a>(findings: impl Iterator<Item = &'a Finding>) -> Option<String> {
    let counts = findings
        .counts_by(|finding| finding.waiver.is_none().then_some(finding.severity.to_string()));
    let open = ["error", "warning", "note"].into_iter();
    let open = open.filter_map(|name| Some(count(*counts.get(&Some(name.to_owned()))?, name)));
    let waived = counts.get(&None).map(|waived| format!("{waived} waived"));
    (!counts.is_empty()).then(|| open.chain(waived).join(", "))
}

/// The findings that people are shown.
pub(super) fn shown(report: &Report, verbose: bool) -> impl Iterator<Item = Entry<'_>> {
    report
        .entries()
        .into_iter()
        .filter(move |entry| verbose || entry.finding.severity > Severity::Note)
}

/// Such as `error` or `waived error`.
pub(super) fn label(finding: &Finding) -> String {
    let waived = if finding.waiver.is_some() { "waived " } else { "" };
    format!("{waived}{}", finding.severity)
}

pub(super) fn doubt(finding: &Finding) -> &'static str {
    if finding.confidence == Confidence::Likely { " (likely)" } else { "" }
}

/// The details with their labels in a column, so that marks stand under what they mark.
pub(super) fn detail_lines(finding: &Finding, verbose: bool) -> Vec<String> {
    let (name, reason) = &finding.rule;
    let rule = verbose.then(|| Detail { label: "rule", text: format!("{name}: {reason}") });
    let details = || finding.details.iter().chain(&rule);
    let width = details().map(|detail| detail.label.len()).max().unwrap_or(0);
    let gap = if width == 0 { "" } else { "  " };
    details()
        .map(|Detail { label, text }| format!("{label:width$}{gap}{}", printable(text)))
        .collect()
}

pub(super) fn fix_label(index: usize) -> &'static str {
    if index == 0 { "fix:" } else { " or:" }
}

/// All of a finding as plain text, for the formats that have one field for it.
pub(super) fn plain(finding: &Finding, scope: Option<String>) -> String {
    let mut lines = vec![format!("{}{}", finding.message, doubt(finding))];
    lines.extend(scope.map(|scope| format!("in {scope}")));
    lines.extend(detail_lines(finding, false));
    lines.extend(finding.waiver.iter().map(|reason| format!("waived: {reason}")));
    for (index, fix) in finding.fixes.iter().enumerate() {
        lines.push(format!("{} {}", fix_label(index), fix.summary));
        lines.extend(fix.commands.iter().map(|command| format!("     {command}")));
    }
    lines.iter().map(|line| printable(line)).join("\n")
}
