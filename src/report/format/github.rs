//! Renders workflow commands, which GitHub Actions shows as annotations.

use itertools::Itertools;

use super::checkout::Checkout;
use super::summary;
use crate::checks::{Severity, Skipped};
use crate::report::{Report, ReportEntry};
use crate::text::printable;

pub(super) fn render(report: &Report, checkout: &Checkout, verbose: bool) -> String {
    let entries = summary::visible_entries(report, verbose);
    let mut lines = entries.map(|entry| annotation(&entry, checkout)).collect_vec();
    if !report.skipped.is_empty() {
        let describe = |it: &Skipped| format!("{}: {}", it.check, printable(&it.reason));
        let reasons = report.skipped.iter().map(describe).join("\n");
        lines.push(format!("::notice title=Not checked::{}", escape_data(&reasons)));
    }
    lines.extend(report.shows_verdict.then(|| summary::verdict(report)));
    lines.iter().map(|line| format!("{line}\n")).collect()
}

fn annotation(entry: &ReportEntry, checkout: &Checkout) -> String {
    let finding = entry.finding;
    let level = match (finding.severity, &finding.waiver) {
        (Severity::Note, _) | (_, Some(_)) => "notice",
        (Severity::Warning, None) => "warning",
        (Severity::Error, None) => "error",
    };
    let location = checkout.relativise(entry.location());
    let line = location.line.map(|line| format!(",line={line}")).unwrap_or_default();
    let file = escape_property(&location.path);
    let text = escape_data(&summary::plain_text(finding, entry.scope()));
    format!("::{level} file={file}{line},title={}::{text}", finding.code)
}

fn escape_data(text: &str) -> String {
    text.replace('%', "%25").replace('\n', "%0A")
}

fn escape_property(text: &str) -> String {
    escape_data(&printable(text)).replace(':', "%3A").replace(',', "%2C")
}
