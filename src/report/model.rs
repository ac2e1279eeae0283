//! The data of a report, which every output format renders.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use super::ProjectScope;
use crate::checks::{self, Check, Finding, Layer, Severity, Skipped};
use crate::fix::Plan;
use crate::source::Location;

/// The result of one command.
#[derive(Debug, Clone)]
pub struct Report {
    pub command: &'static str,
    /// What was checked, such as an environment's path.
    pub subject: String,
    /// The project, extras and groups that were checked, for a lock or a project's environment.
    pub scope: Option<ProjectScope>,
    /// The policy's name for the machine that the subject was checked against.
    pub target: Option<String>,
    /// The location in the user's files that defines the subject, such as a line of the policy.
    pub subject_location: Option<Location>,
    /// For a policy, one report per subject and target, ordered by subject and then by target.
    pub parts: Vec<Report>,
    /// A one-line description of each layer that was checked.
    pub layers: BTreeMap<Layer, String>,
    /// Maps each layer that fails because of another layer to the layer at fault.
    pub blocked_by: BTreeMap<Layer, Layer>,
    pub metrics: Vec<Metric>,
    pub sections: Vec<ReportSection>,
    /// Machine-readable data for the JSON report. `sections` has the human-readable form.
    pub facts: BTreeMap<&'static str, Value>,
    pub(super) findings: Vec<Finding>,
    pub(super) skipped: Vec<Skipped>,
    /// The user-specified entry modules that exist in the subject.
    pub entries: BTreeSet<String>,
    pub plan: Option<Plan>,
    /// The lowest severity that fails the run.
    pub fail_on: Severity,
    /// Whether to print `Passed` or `Failed`. An informational report prints neither.
    pub shows_verdict: bool,
}

/// One sample of a Prometheus gauge.
#[derive(Debug, Clone)]
pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
    pub labels: Vec<(&'static str, String)>,
    pub value: i64,
}

/// A block of output that is shown before the findings.
#[derive(Debug, Clone)]
pub enum ReportSection {
    Table(Table),
    /// Lines that are shown as they are, such as a diff.
    Text(String),
}

/// Rows of text under a header.
#[derive(Debug, Clone)]
pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    pub verbose_only: bool,
}

impl Report {
    pub fn new(command: &'static str, subject: impl Into<String>) -> Self {
        Self {
            command,
            subject: subject.into(),
            scope: None,
            target: None,
            subject_location: None,
            parts: Vec::new(),
            layers: BTreeMap::new(),
            blocked_by: BTreeMap::new(),
            metrics: Vec::new(),
            sections: Vec::new(),
            facts: BTreeMap::new(),
            findings: Vec::new(),
            skipped: Vec::new(),
            entries: BTreeSet::new(),
            plan: None,
            fail_on: Severity::Error,
            shows_verdict: true,
        }
    }

    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    pub fn skipped(&self) -> &[Skipped] {
        &self.skipped
    }

    pub fn set_layer(&mut self, layer: Layer, description: impl Into<String>) {
        self.layers.insert(layer, description.into());
    }

    pub fn add_table(&mut self, table: Table) {
        self.sections.push(ReportSection::Table(table));
    }

    pub fn add_fact(&mut self, key: &'static str, value: impl Serialize) {
        self.facts.insert(key, checks::to_json(value));
    }

    pub fn skip(&mut self, check: Check, reason: impl Into<String>) {
        self.add_skipped(Skipped::new(check, reason));
    }

    pub fn add_skipped(&mut self, skipped: Skipped) {
        if !self.skipped.contains(&skipped) {
            self.skipped.push(skipped);
        }
    }

    /// Merges a finished report on a part of the same subject, except for its facts.
    pub fn merge(&mut self, other: Self) {
        for (layer, description) in other.layers {
            let existing = self.layers.entry(layer).or_insert_with(|| description.clone());
            if *existing != description {
                *existing = format!("{existing}; {description}");
            }
        }
        other.skipped.into_iter().for_each(|skipped| self.add_skipped(skipped));
        self.blocked_by.extend(other.blocked_by);
        self.entries.extend(other.entries);
        self.sections.extend(other.sections);
        self.metrics.extend(other.metrics);
        self.merge_findings(other.findings);
    }

    /// Copies the findings at `positions` in another report, and raises notes to warnings.
    pub fn copy_findings(&mut self, other: &Self, positions: &[usize]) {
        for mut finding in positions.iter().sorted().dedup().map(|&at| other.findings[at].clone()) {
            finding.severity = finding.severity.max(Severity::Warning);
            self.findings.push(finding);
        }
    }

    pub fn is_failure(&self, finding: &Finding) -> bool {
        finding.severity >= self.fail_on && finding.waiver.is_none()
    }

    pub fn passed(&self) -> bool {
        self.part_passed(self) && self.parts.iter().all(|part| self.part_passed(part))
    }

    /// Returns whether the findings of `part` pass this report's `fail_on` threshold.
    pub fn part_passed(&self, part: &Self) -> bool {
        !part.findings.iter().any(|finding| self.is_failure(finding))
    }
}

impl Metric {
    pub fn new(name: &'static str, help: &'static str, value: i64) -> Self {
        Self { name, help, labels: Vec::new(), value }
    }

    pub fn label(mut self, name: &'static str, value: impl ToString) -> Self {
        self.labels.push((name, value.to_string()));
        self
    }
}

impl Table {
    pub fn new<T: ToString>(header: &[T], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        let header = header.iter().map(T::to_string).collect();
        Self { header, rows: rows.into_iter().collect(), verbose_only: false }
    }

    pub(super) fn non_empty(self) -> Option<Self> {
        (!self.rows.is_empty()).then_some(self)
    }

    pub fn verbose_only(self) -> Self {
        Self { verbose_only: true, ..self }
    }
}
