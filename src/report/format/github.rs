//! Workflow commands, which GitHub Actions shows as annotations.

use itertools::Itertools;

use super::checkout::Checkout;
use super::summary;
use crate::checks::Severity;
use crate::report::{Entry, Report};
use crate::text::printable;

pub(super) fn render(report: &Report, checkout: &Checkout, verbose: bool) -> String {
    let mut lines =
        summary::shown(report, verbose).map(|entry| annotation(&entry, checkout)).collect_vec();
    if !report.skipped.is_empty() {
        let skipped = report.skipped.iter();
        let reasons = skipped
            .map(|skipped| format!("{}: {}", skipped.check, printable(&skipped.reason)))
            .join("\n");
        lines.push(format!("::notice title=Not checked::{}", data(&reasons)));
    }
    lines.extend(report.is_verdict.then(|| summary::verdict(report)));
    lines.iter().map(|line| format!("{line}\n")).collect()
}

fn annotation(entry: &Entry, checkout: &Checkout) -> String {
    let finding = entry.finding;
    let level = match (finding.severity, &finding.waiver) {
        (Severity::Note, _) | (_, Some(_)) => "notice",
        (Severity::Warning, None) => "warning",
        (Severity::Error, None) => "error",
    };
    let place = checkout.locate(entry.place());
    let line = place.line.map(|line| format!(",line={line}")).unwrap_or_default();
    let (file, text) = (property(&place.path), data(&summary::plain(finding, entry.scope())));
    format!("::{level} file={file}{line},title={}::{text}", finding.code)
}

fn data(text: &str) -> String {
    text.replace('%', "%25").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(&printable(text)).replace(':', "%3A").replace(',', "%2C")
}
