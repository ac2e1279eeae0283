//! Renders the JSON report. Its keys are stable: later releases may add keys, but rename none.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde_json::Value;

use crate::checks::{Confidence, Detail, Fix, Layer, Severity, Skipped};
use crate::fix::Plan;
use crate::report::{ProjectScope, ReportEntry};
use crate::source::Location;

const SCHEMA_VERSION: u32 = 1;

/// The result of one stackcheck command.
#[derive(Serialize, JsonSchema)]
struct Report<'a> {
    schema_version: u32,
    stackcheck_version: &'static str,
    command: &'static str,
    /// What was checked, such as an environment's path.
    subject: &'a str,
    /// The parts that were checked. Present for a lock, or an environment that has a project.
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<&'a ProjectScope>,
    verdict: Verdict,
    /// A one-line description of each layer that was checked.
    #[schemars(with = "BTreeMap<String, String>")]
    layers: &'a BTreeMap<Layer, String>,
    /// The findings, worst first.
    findings: Vec<Finding<'a>>,
    skipped: &'a [Skipped],
    /// The data that the command collected. The keys depend on the command.
    facts: &'a BTreeMap<&'static str, Value>,
    /// For `gate`, the result of each subject on each target. Their findings are in `findings`.
    results: Vec<PartResult<'a>>,
    /// The plan. Present only for `fix`.
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<&'a Plan>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Outcome")]
struct PartResult<'a> {
    subject: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<&'a ProjectScope>,
    target: Option<&'a str>,
    verdict: Verdict,
    #[schemars(with = "BTreeMap<String, String>")]
    layers: &'a BTreeMap<Layer, String>,
    skipped: &'a [Skipped],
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
    /// The kind of finding, which `stackcheck explain CODE` describes.
    code: &'static str,
    severity: Severity,
    confidence: Confidence,
    /// The name of the rule that decided the severity. docs/severity.md lists the rules.
    rule: &'static str,
    message: &'a str,
    /// The environment, wheel, image or machine that the finding is about.
    subject: &'a str,
    /// For `gate`, the policy's targets on which the finding was made.
    targets: Vec<&'a str>,
    /// The package that the finding is about, which a waiver can name.
    package: Option<&'a str>,
    /// Every package that is involved, including `package`.
    packages: &'a BTreeSet<String>,
    location: Option<&'a Location>,
    /// The evidence as text, which may be shortened.
    details: &'a [Detail],
    /// The evidence as data, never shortened. The keys depend on the code.
    evidence: &'a BTreeMap<String, Value>,
    /// The suggested fixes, best first.
    fixes: &'a [Fix],
    /// The waiver's reason, if the finding was waived. A waived finding does not fail the run.
    waiver: Option<&'a str>,
}

pub(super) fn render(report: &crate::report::Report) -> String {
    let entries = report.entries().into_iter();
    let findings = entries.map(|ReportEntry { finding, owner, targets }| Finding {
        code: finding.code.name(),
        severity: finding.severity,
        confidence: finding.confidence,
        rule: finding.rule.0,
        message: &finding.message,
        subject: &owner.subject,
        targets,
        package: finding.package.as_deref(),
        packages: &finding.packages,
        location: finding.location.as_ref(),
        details: &finding.details,
        evidence: &finding.evidence,
        fixes: &finding.fixes,
        waiver: finding.waiver.as_deref(),
    });
    let verdict = |passed| if passed { Verdict::Pass } else { Verdict::Fail };
    let results = report.parts.iter().map(|part| PartResult {
        subject: &part.subject,
        scope: part.scope.as_ref(),
        target: part.target.as_deref(),
        verdict: verdict(report.part_passed(part)),
        layers: &part.layers,
        skipped: &part.skipped,
        facts: &part.facts,
    });
    let document = Report {
        schema_version: SCHEMA_VERSION,
        stackcheck_version: env!("CARGO_PKG_VERSION"),
        command: report.command,
        subject: &report.subject,
        scope: report.scope.as_ref(),
        verdict: verdict(report.passed()),
        layers: &report.layers,
        findings: findings.collect(),
        skipped: &report.skipped,
        facts: &report.facts,
        results: results.collect(),
        plan: report.plan.as_ref(),
    };
    serde_json::to_string_pretty(&document).expect("a report's keys are strings") + "\n"
}

pub fn schema() -> String {
    let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
    format!("{:#}\n", generator.into_root_schema_for::<Report>().to_value())
}
