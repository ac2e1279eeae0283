//! Prometheus's text format, as node_exporter reads it from a file. Every metric is a gauge.

use std::collections::BTreeMap;
use std::fmt::Write;

use itertools::Itertools;

use crate::checks::{Finding, Severity};
use crate::report::{Measure, Report};
use crate::text::printable;

pub(super) fn render(report: &Report) -> String {
    // A metric's samples must stand together, and no two may have the same labels.
    let mut metrics: BTreeMap<_, BTreeMap<String, i64>> = BTreeMap::new();
    for part in [report].into_iter().chain(&report.parts) {
        let scope = [
            ("command", report.command),
            ("subject", &part.subject),
            ("target", part.target.as_deref().unwrap_or_default()),
        ];
        for Measure { name, help, labels, value } in measures(report, part) {
            let own = labels.iter().map(|(label, text)| (*label, text.as_str()));
            let labels = scope.into_iter().chain(own).filter(|(_, text)| !text.is_empty());
            let labels =
                labels.map(|(label, text)| format!("{label}=\"{}\"", escape(text))).join(",");
            *metrics.entry((name, help)).or_default().entry(labels).or_default() += value;
        }
    }
    let mut text = String::new();
    for ((name, help), samples) in metrics {
        let samples = samples
            .iter()
            .map(|(labels, value)| format!("stackcheck_{name}{{{labels}}} {value}\n"));
        let _ = write!(
            text,
            "# HELP stackcheck_{name} {help}\n# TYPE stackcheck_{name} gauge\n{}",
            samples.format("")
        );
    }
    text
}

fn measures(report: &Report, part: &Report) -> Vec<Measure> {
    let passed = if std::ptr::eq(report, part) { report.passed() } else { report.accepts(part) };
    let passed = Measure {
        name: "passed",
        help: "1 if the check passed, else 0.",
        labels: Vec::new(),
        value: passed.into(),
    };
    // Each is there even at 0, so that an alert can tell "none" from "not checked".
    let totals = [Severity::Error, Severity::Warning, Severity::Note].map(|severity| {
        let is_open = |finding: &&Finding| finding.severity == severity && finding.waiver.is_none();
        Measure {
            name: "findings",
            help: "Findings that are not waived.",
            labels: vec![("severity", severity.to_string())],
            value: part.findings.iter().filter(is_open).count() as i64,
        }
    });
    let findings = part.findings.iter().map(|finding| Measure {
        name: "finding",
        help: "Findings of one code.",
        labels: vec![
            ("code", finding.code.to_string()),
            ("severity", finding.severity.to_string()),
            ("package", finding.package.clone().unwrap_or_default()),
            ("waived", finding.waiver.is_some().to_string()),
        ],
        value: 1,
    });
    let skipped =
        part.skipped.iter().map(|skipped| skipped.check.to_string()).unique().map(|check| {
            Measure {
                name: "check_skipped",
                help: "1 for each check that was not made.",
                labels: vec![("check", check)],
                value: 1,
            }
        });
    [passed]
        .into_iter()
        .chain(totals)
        .chain(findings)
        .chain(skipped)
        .chain(part.measures.iter().cloned())
        .collect()
}

fn escape(text: &str) -> String {
    printable(text).replace('\\', r"\\").replace('"', "\\\"")
}
