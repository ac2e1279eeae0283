//! SARIF 2.1.0, for code scanning services.

use crate::source::Sha256;
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::checkout::Checkout;
use super::summary;
use crate::checks::{Code, Skipped};
use crate::report::{Entry, Report};
use crate::source::Location;
use crate::text::printable;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ESCAPED_IN_PATHS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub(super) fn render(report: &Report, checkout: &Checkout) -> String {
    let entries = report.entries();
    let codes = entries.iter().map(|entry| entry.finding.code).unique();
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
                "executionSuccessful": report.findings.iter().all(|it| it.code != Code::CouldNotCheck),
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

fn result(entry: &Entry, checkout: &Checkout) -> Value {
    let Entry { finding, owner, targets } = entry;
    let waivers =
        finding.waiver.iter().map(|reason| json!({ "kind": "external", "justification": reason }));
    // Many findings share one line of a policy, which is all that a service would tell them by.
    let place = json!([owner.subject, finding.evidence.get("environment")]);
    let identity = json!([finding.code, finding.message, place, targets]).to_string();
    json!({
        "ruleId": finding.code,
        "level": finding.severity,
        "message": message(&summary::plain(finding, entry.scope())),
        "locations": [location(&checkout.locate(entry.place()))],
        "partialFingerprints": { "finding/v1": Sha256::of_bytes(identity).to_string() },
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

/// Even SARIF's plain text has links, written `[text](target)`, and placeholders, written `{0}`.
fn message(text: &str) -> Value {
    let text = text.replace('{', "{{").replace('}', "}}");
    match text.contains("](") {
        true => {
            json!({ "text": text.replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]") })
        }
        false => json!({ "text": text }),
    }
}

fn location(Location { path, line }: &Location) -> Value {
    let scheme = if path.starts_with('/') { "file://" } else { "" };
    let uri = format!("{scheme}{}", utf8_percent_encode(path, ESCAPED_IN_PATHS));
    let mut place = json!({ "artifactLocation": { "uri": uri } });
    if let Some(line) = line {
        place["region"] = json!({ "startLine": line });
    }
    json!({ "physicalLocation": place })
}

#[cfg(test)]
mod tests {
    #[test]
    fn braces_are_no_placeholder() {
        assert_eq!(super::message("lib{0}.so")["text"], "lib{{0}}.so");
    }
}
