//! Renders Prometheus's format, which node_exporter reads from a file. All metrics are gauges.

use std::collections::BTreeMap;

use itertools::{Itertools, chain};

use crate::checks::Severity;
use crate::report::{Metric, Report};
use crate::text::printable;

pub(super) fn render(report: &Report) -> String {
    // A metric's samples must be adjacent and have distinct labels, so duplicates are summed.
    let mut families: BTreeMap<_, BTreeMap<String, i64>> = BTreeMap::new();
    for part in chain([report], &report.parts) {
        let common_labels = [
            ("command", report.command),
            ("subject", &part.subject),
            ("target", part.target.as_deref().unwrap_or_default()),
        ];
        for Metric { name, help, labels, value } in metrics(report, part) {
            let labels = chain(common_labels, labels.iter().map(|(key, text)| (*key, &**text)))
                .filter(|(_, text)| !text.is_empty())
                .map(|(key, text)| format!("{key}=\"{}\"", escape(text)))
                .join(",");
            *families.entry((name, help)).or_default().entry(labels).or_default() += value;
        }
    }
    let mut text = String::new();
    for ((name, help), samples) in families {
        text += &format!("# HELP stackcheck_{name} {help}\n# TYPE stackcheck_{name} gauge\n");
        for (labels, value) in samples {
            text += &format!("stackcheck_{name}{{{labels}}} {value}\n");
        }
    }
    text
}

fn metrics(report: &Report, part: &Report) -> impl Iterator<Item = Metric> {
    let passed =
        if std::ptr::eq(report, part) { report.passed() } else { report.part_passed(part) };
    let passed = Metric::new("passed", "1 if the check passed, else 0.", passed.into());
    // A total of 0 is written too, so that an alert can tell "none" from "not checked".
    let totals = [Severity::Error, Severity::Warning, Severity::Note].map(|severity| {
        let active =
            part.findings.iter().filter(|it| it.severity == severity && it.waiver.is_none());
        Metric::new("findings", "Findings that are not waived.", active.count() as i64)
            .label("severity", severity)
    });
    let findings = part.findings.iter().map(|finding| {
        Metric::new("finding", "Findings of one code.", 1)
            .label("code", finding.code)
            .label("severity", finding.severity)
            .label("package", finding.package.as_deref().unwrap_or_default())
            .label("waived", finding.waiver.is_some())
    });
    let skipped = part.skipped.iter().map(|it| it.check.to_string()).unique().map(|check| {
        Metric::new("check_skipped", "1 for each check that was not made.", 1).label("check", check)
    });
    chain!([passed], totals, findings, skipped, part.metrics.clone())
}

fn escape(text: &str) -> String {
    printable(text).replace('\\', r"\\").replace('"', "\\\"")
}
