//! Combines the parts of a report (one per subject and target) without repeating what they share.

use std::cmp::Reverse;
use std::collections::HashMap;

use itertools::Itertools;

use super::Report;
use crate::checks::{Finding, Skipped};
use crate::source::Location;
use crate::text::{list, list_first};

/// A finding, with the subject and targets that it applies to.
#[derive(Debug)]
pub struct ReportEntry<'a> {
    pub finding: &'a Finding,
    /// The first part that has the finding, or else the report itself.
    pub owner: &'a Report,
    /// The names of the policy's targets on which the finding was made.
    pub targets: Vec<&'a str>,
}

impl Report {
    /// Stores `parts`, ordered by subject and then target, and lists the checks that they skip.
    pub fn set_parts(&mut self, parts: Vec<Self>) {
        for skipped in parts.iter().flat_map(|part| &part.skipped) {
            let affected = parts.iter().filter(|part| part.skipped.contains(skipped)).collect_vec();
            let scope = describe_parts(&affected, &parts).map(|scope| format!(" ({scope})"));
            let reason = format!("{}{}", skipped.reason, scope.unwrap_or_default());
            self.add_skipped(Skipped { reason, ..*skipped });
        }
        self.parts = parts;
    }

    /// Returns the subject and its target, if any, such as `.venv on h100`.
    pub fn title(&self) -> String {
        [&self.subject].into_iter().chain(&self.target).join(" on ")
    }

    /// Returns all findings, worst first. A finding that repeats across targets is listed once.
    pub fn entries(&self) -> Vec<ReportEntry<'_>> {
        let mut entries: Vec<ReportEntry> = Vec::new();
        let mut indexes = HashMap::new();
        for part in &self.parts {
            for finding in &part.findings {
                let key = (&part.subject, merge_key(finding));
                let index = *indexes.entry(key).or_insert_with(|| {
                    entries.push(ReportEntry { finding, owner: part, targets: Vec::new() });
                    entries.len() - 1
                });
                entries[index].targets.extend(part.target.as_deref());
            }
        }
        let to_entry = |finding| ReportEntry { finding, owner: self, targets: Vec::new() };
        entries.extend(self.findings.iter().map(to_entry));
        entries.sort_by_key(|entry| Reverse(entry.finding.severity));
        entries
    }
}

impl ReportEntry<'_> {
    /// Returns text such as `.venv on a100 and h100`, or `None` if the report has no targets.
    pub fn scope(&self) -> Option<String> {
        let targets = list(&self.targets);
        (!targets.is_empty()).then(|| format!("{} on {targets}", self.owner.subject))
    }

    /// Returns the location that a CI service should annotate, preferring a line of a user's file.
    pub fn location(&self) -> Location {
        let (location, owner) = (self.finding.location.as_ref(), self.owner);
        let best = location
            .filter(|it| it.line.is_some())
            .or(owner.subject_location.as_ref())
            .or(location);
        best.cloned().unwrap_or_else(|| Location { path: owner.subject.clone(), line: None })
    }
}

/// Describes the `chosen` parts by their subjects and targets. Returns `None` if `all` are chosen.
fn describe_parts(chosen: &[&Report], all: &[Report]) -> Option<String> {
    let subjects = chosen.iter().map(|part| &part.subject).unique().collect_vec();
    let targets = chosen.iter().flat_map(|part| &part.target).unique().collect_vec();
    if subjects.len() * targets.len() != chosen.len() {
        return Some(list_first(chosen.iter().map(|part| part.title()), 3));
    }
    let has_all_targets = all.iter().flat_map(|part| &part.target).all(|it| targets.contains(&it));
    let has_all_subjects = all.iter().all(|part| subjects.contains(&&part.subject));
    let subjects = (!has_all_subjects).then(|| list_first(subjects, 3));
    let targets = (!has_all_targets).then(|| format!("on {}", list(targets)));
    subjects.into_iter().chain(targets).reduce(|subjects, targets| format!("{subjects} {targets}"))
}

/// Serialises a finding's contents, so that findings with different evidence or fixes never merge.
fn merge_key(finding: &Finding) -> String {
    let Finding { code, severity, message, details, evidence, fixes, waiver, .. } = finding;
    // Commands are left out, because a suggested `stackcheck fix` command differs for each target.
    let fixes = fixes.iter().map(|fix| (&fix.summary, &fix.steps)).collect_vec();
    serde_json::json!([code, severity, message, details, evidence, fixes, waiver]).to_string()
}
