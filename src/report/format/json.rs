//! The JSON report. Its keys are a contract: later releases add to them, and rename none.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::report::{self, Confidence, Detail, Fix, Layer, Location, Severity, Skipped};

const SCHEMA_VERSION: u32 = 1;

/// The result of one stackcheck command.
#[derive(Serialize, JsonSchema)]
struct Report<'a> {
    schema_version: u32,
    stackcheck_version: &'static str,
    command: &'static str,
    /// What was checked, such as an environment's path.
    subject: &'a str,
    verdict: Verdict,
    /// What was found in each layer that was looked at.
    #[schemars(with = "BTreeMap<String, String>")]
    layers: &'a BTreeMap<Layer, String>,
    /// The worst first.
    findings: Vec<Finding<'a>>,
    skipped: &'a [Skipped],
    /// What the command collected. The keys depend on the command.
    facts: &'a BTreeMap<&'static str, Value>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Verdict {
    Pass,
    Fail,
}

#[derive(Serialize, JsonSchema)]
struct Finding<'a> {
    /// `stackcheck explain CODE` describes it.
    code: &'static str,
    severity: Severity,
    confidence: Confidence,
    message: &'a str,
    package: Option<&'a str>,
    location: Option<&'a Location>,
    /// The evidence in words, which may be shortened.
    details: &'a [Detail],
    /// The evidence as data, never shortened. The keys depend on the code.
    evidence: &'a BTreeMap<&'static str, Value>,
    /// The best first.
    fixes: &'a [Fix],
    /// The reason for which it was waived. A waived finding fails no run.
    waiver: Option<&'a str>,
}

pub(super) fn render(report: &report::Report) -> String {
    let findings = report.findings.iter().map(|finding| Finding {
        code: finding.code.name(),
        severity: finding.severity,
        confidence: finding.confidence,
        message: &finding.message,
        package: finding.package.as_deref(),
        location: finding.location.as_ref(),
        details: &finding.details,
        evidence: &finding.evidence,
        fixes: &finding.fixes,
        waiver: finding.waiver.as_deref(),
    });
    let document = Report {
        schema_version: SCHEMA_VERSION,
        stackcheck_version: env!("CARGO_PKG_VERSION"),
        command: report.command,
        subject: &report.subject,
        verdict: if report.passed() { Verdict::Pass } else { Verdict::Fail },
        layers: &report.layers,
        findings: findings.collect(),
        skipped: &report.skipped,
        facts: &report.facts,
    };
    serde_json::to_string_pretty(&document).expect("a report's keys are strings") + "\n"
}
