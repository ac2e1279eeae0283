//! A report's findings, each with what it is about and where it holds.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::{Finding, Location, Report};

#[derive(Debug)]
pub struct Entry<'a> {
    pub finding: &'a Finding,
    /// The report, or the first of its parts, that has the finding.
    pub owner: &'a Report,
    /// The policy's targets on which it holds.
    pub targets: Vec<&'a str>,
}

impl Report {
    /// The worst first. What is wrong with a subject on several targets is listed once.
    pub fn entries(&self) -> Vec<Entry<'_>> {
        let mut entries: Vec<Entry> = Vec::new();
        let mut first_seen = HashMap::new();
        for part in &self.parts {
            for finding in &part.findings {
                let index =
                    *first_seen.entry((&part.subject, identity(finding))).or_insert_with(|| {
                        entries.push(Entry { finding, owner: part, targets: Vec::new() });
                        entries.len() - 1
                    });
                entries[index].targets.extend(part.target.as_deref());
            }
        }
        let own = |finding| Entry { finding, owner: self, targets: Vec::new() };
        entries.extend(self.findings.iter().map(own));
        entries.sort_by_key(|entry| Reverse(entry.finding.severity));
        entries
    }
}

impl Entry<'_> {
    /// Such as `.venv on a100 and h100`, in a report that has several subjects or targets.
    pub fn scope(&self) -> Option<String> {
        let targets = super::words::list(&self.targets);
        (!targets.is_empty()).then(|| format!("{} on {targets}", self.owner.subject))
    }

    /// The file that a CI service should mark. A line of the user's own is the most use.
    pub fn place(&self) -> Location {
        let own = self.finding.location.as_ref();
        let place = own.filter(|it| it.line.is_some()).or(self.owner.anchor.as_ref()).or(own);
        place.cloned().unwrap_or_else(|| Location { path: self.owner.subject.clone(), line: None })
    }
}

/// Everything that a finding says, so that no target's own evidence or fix is lost in a merge.
fn identity(finding: &Finding) -> String {
    let Finding { code, severity, message, details, evidence, fixes, waiver, .. } = finding;
    serde_json::json!([code, severity, message, details, evidence, fixes, waiver]).to_string()
}
