//! A report on several subjects and targets, in which each thing is said once, with where it holds.

use std::cmp::Reverse;
use std::collections::HashMap;

use itertools::Itertools;

use super::Report;
use crate::checks::{Finding, Skipped};
use crate::source::Location;
use crate::text::{list, some};

#[derive(Debug)]
pub struct Entry<'a> {
    pub finding: &'a Finding,
    /// The report, or the first of its parts, that has the finding.
    pub owner: &'a Report,
    /// The policy's targets on which it holds.
    pub targets: Vec<&'a str>,
}

impl Report {
    /// `parts` has a report on each subject for each target, in that order.
    pub fn set_parts(&mut self, parts: Vec<Self>) {
        for skipped in parts.iter().flat_map(|part| &part.skipped) {
            let lacking = parts.iter().filter(|part| part.skipped.contains(skipped)).collect_vec();
            let scope = scope_among(&lacking, &parts).map(|scope| format!(" ({scope})"));
            let reason = format!("{}{}", skipped.reason, scope.unwrap_or_default());
            self.add_skipped(Skipped { reason, ..*skipped });
        }
        self.parts = parts;
    }

    /// The subject, and the target if it has one.
    pub fn title(&self) -> String {
        [&self.subject].into_iter().chain(&self.target).join(" on ")
    }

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
        let targets = list(&self.targets);
        (!targets.is_empty()).then(|| format!("{} on {targets}", self.owner.subject))
    }

    /// The file that a CI service should mark. A line of the user's own is the most use.
    pub fn place(&self) -> Location {
        let own = self.finding.location.as_ref();
        let place =
            own.filter(|location| location.line.is_some()).or(self.owner.anchor.as_ref()).or(own);
        place.cloned().unwrap_or_else(|| Location { path: self.owner.subject.clone(), line: None })
    }
}

/// Names some of a report's parts in few words. All of them need none.
fn scope_among(chosen: &[&Report], all: &[Report]) -> Option<String> {
    let subjects = chosen.iter().map(|part| &part.subject).unique().collect_vec();
    let targets = chosen.iter().flat_map(|part| &part.target).unique().collect_vec();
    if subjects.len() * targets.len() != chosen.len() {
        return Some(some(chosen.iter().map(|part| part.title()), 3));
    }
    let on_every_target =
        all.iter().flat_map(|part| &part.target).all(|target| targets.contains(&target));
    let for_every_subject = all.iter().all(|part| subjects.contains(&&part.subject));
    let subjects = (!for_every_subject).then(|| some(subjects, 3));
    let targets = (!on_every_target).then(|| format!("on {}", list(targets)));
    subjects.into_iter().chain(targets).reduce(|subjects, targets| format!("{subjects} {targets}"))
}

/// Everything that a finding says, so that no target's own evidence or fix is lost in a merge.
fn identity(finding: &Finding) -> String {
    let Finding { code, severity, message, details, evidence, fixes, waiver, .. } = finding;
    // The command that runs `stackcheck fix` names its target, and says nothing more of the fault.
    let fixes = fixes.iter().map(|fix| (&fix.summary, &fix.steps)).collect_vec();
    serde_json::json!([code, severity, message, details, evidence, fixes, waiver]).to_string()
}
