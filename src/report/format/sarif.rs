//! Renders SARIF 2.1.0, for code scanning services.

use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::checkout::Checkout;
use super::summary;
use crate::checks::{Code, Skipped};
use crate::report::{Report, ReportEntry};
use crate::source::{Location, Sha256};
use crate::text::printable;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ESCAPED_IN_PATHS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub(super) fn render(report: &Report, checkout: &Checkout) -> String {
    let entries = report.entries();
    let codes = entries.iter().map(|entry| entry.finding.code).unique();
    let is_complete = report.findings.iter().all(|it| it.code != Code::CouldNotCheck);
    let log = json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": {
                "name": "stackcheck",
                "semanticVersion": env!("CARGO_PKG_VERSION"),
                "rules": codes.map(rule).collect_vec(),
            }},
            "invocations": [{
                "executionSuccessful": is_complete,
                "toolExecutionNotifications": report.skipped.iter().map(notification).collect_vec(),
            }],
            "results": entries.iter().map(|entry| result(entry, checkout)).collect_vec(),
        }],
    });
    format!("{log:#}\n")
}

fn rule(code: Code) -> Value {
    let page = code.page();
    json!({
        "id": code,
        "shortDescription": { "text": page.what },
        "fullDescription": { "text": page.why },
        "help": { "text": page.fix },
        "properties": { "tags": [page.layer] },
    })
}

fn result(entry: &ReportEntry, checkout: &Checkout) -> Value {
    let ReportEntry { finding, owner, targets } = entry;
    let waivers =
        finding.waiver.iter().map(|it| json!({ "kind": "external", "justification": it }));
    // Many findings share one line of a policy, so only a fingerprint can tell them apart.
    let image_part = finding.evidence.get("environment").or(finding.evidence.get("program"));
    let subject = json!([owner.subject, image_part]);
    let fingerprint = json!([finding.code, finding.message, subject, targets]).to_string();
    json!({
        "ruleId": finding.code,
        "level": finding.severity,
        "message": message(&summary::plain_text(finding, entry.scope())),
        "locations": [location(&checkout.relativise(entry.location()))],
        "partialFingerprints": { "finding/v1": Sha256::of_bytes(fingerprint).to_string() },
        "suppressions": waivers.collect_vec(),
        "properties": {
            "subject": owner.subject,
            "targets": targets,
            "package": finding.package,
            "confidence": finding.confidence,
            "evidence": finding.evidence,
        },
    })
}

fn notification(skipped: &Skipped) -> Value {
    let text = format!("not checked: {}: {}", skipped.check, printable(&skipped.reason));
    json!({ "level": "note", "message": message(&text) })
}

/// Builds a message, escaping what would be read as a placeholder (`{0}`) or link (`[a](b)`).
fn message(text: &str) -> Value {
    let mut text = text.replace('{', "{{").replace('}', "}}");
    if text.contains("](") {
        text = text.replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]");
    }
    json!({ "text": text })
}

fn location(Location { path, line }: &Location) -> Value {
    let scheme = if path.starts_with('/') { "file://" } else { "" };
    let uri = format!("{scheme}{}", utf8_percent_encode(path, ESCAPED_IN_PATHS));
    let mut location = json!({ "artifactLocation": { "uri": uri } });
    if let Some(line) = line {
        location["region"] = json!({ "startLine": line });
    }
    json!({ "physicalLocation": location })
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_braces() {
        assert_eq!(super::message("lib{0}.so")["text"], "lib{{0}}.so");
    }
}
