//! What a run found, in a form that every output format renders alike.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use super::Scope;
use crate::checks::{self, Check, Finding, Findings, Layer, Severity, Skipped};
use crate::fix::Plan;
use crate::source::Location;

/// All that one run has to say.
#[derive(Debug, Clone)]
pub struct Report {
    pub command: &'static str,
    /// What was checked, such as an environment's path.
    pub subject: String,
    /// For a lock, or an environment that has a project, the project and the parts of it that were checked.
    pub scope: Option<Scope>,
    /// The policy's name for the machine that it was judged against.
    pub target: Option<String>,
    /// The place in the user's own files that stands for the subject.
    pub anchor: Option<Location>,
    /// For a policy, the report on each subject for each target, in that order.
    pub parts: Vec<Report>,
    /// What was found in each layer that was looked at.
    pub layers: BTreeMap<Layer, String>,
    /// Layers that do not work because of a fault in another, with that other.
    pub failed_through: BTreeMap<Layer, Layer>,
    pub measures: Vec<Measure>,
    pub sections: Vec<Section>,
    /// Data for programs. What people need of it is in `sections`.
    pub facts: BTreeMap<&'static str, Value>,
    pub findings: Vec<Finding>,
    pub skipped: Vec<Skipped>,
    /// Those of the named entry points that the subject has.
    pub entry_modules: BTreeSet<String>,
    pub plan: Option<Plan>,
    /// The least severity that fails the run.
    pub fail_on: Severity,
    /// False for a report that only informs, which neither passes nor fails in words.
    pub is_verdict: bool,
}

/// A number for a monitoring system.
#[derive(Debug, Clone)]
pub struct Measure {
    pub name: &'static str,
    pub help: &'static str,
    pub labels: Vec<(&'static str, String)>,
    pub value: i64,
}

/// What a report shows before its findings.
#[derive(Debug, Clone)]
pub enum Section {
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
            anchor: None,
            parts: Vec::new(),
            layers: BTreeMap::new(),
            failed_through: BTreeMap::new(),
            measures: Vec::new(),
            sections: Vec::new(),
            facts: BTreeMap::new(),
            findings: Vec::new(),
            skipped: Vec::new(),
            entry_modules: BTreeSet::new(),
            plan: None,
            fail_on: Severity::Error,
            is_verdict: true,
        }
    }

    pub fn add(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    pub fn extend(&mut self, findings: Findings) {
        self.findings.extend(findings.found);
        findings.skipped.into_iter().for_each(|skipped| self.add_skipped(skipped));
    }

    pub fn layer(&mut self, layer: Layer, found: impl Into<String>) {
        self.layers.insert(layer, found.into());
    }

    pub fn table(&mut self, table: Table) {
        self.sections.push(Section::Table(table));
    }

    pub fn fact(&mut self, key: &'static str, value: impl Serialize) {
        self.facts.insert(key, checks::to_json(value));
    }

    pub fn skip(&mut self, check: Check, reason: impl Into<String>) {
        self.add_skipped(Skipped { check, reason: reason.into(), is_routine: false });
    }

    pub fn add_skipped(&mut self, skipped: Skipped) {
        if !self.skipped.contains(&skipped) {
            self.skipped.push(skipped);
        }
    }

    /// Takes in a finished report on some of the same subject. Its facts are left to the caller.
    pub fn absorb(&mut self, other: Self) {
        for (layer, found) in other.layers {
            let known = self.layers.entry(layer).or_insert_with(|| found.clone());
            if *known != found {
                *known = format!("{known}; {found}");
            }
        }
        other.skipped.into_iter().for_each(|skipped| self.add_skipped(skipped));
        self.failed_through.extend(other.failed_through);
        self.entry_modules.extend(other.entry_modules);
        self.sections.extend(other.sections);
        self.findings.extend(other.findings);
        self.sort();
    }

    pub fn fails(&self, finding: &Finding) -> bool {
        finding.severity >= self.fail_on && finding.waiver.is_none()
    }

    pub fn passed(&self) -> bool {
        self.accepts(self) && self.parts.iter().all(|part| self.accepts(part))
    }

    /// Whether a part passes, by this report's `fail_on`.
    pub fn accepts(&self, part: &Self) -> bool {
        !part.findings.iter().any(|finding| self.fails(finding))
    }

    pub fn sort(&mut self) {
        self.findings.sort_by_key(|finding| {
            (std::cmp::Reverse(finding.severity), finding.code.page().layer)
        });
    }
}

impl Table {
    pub fn new<T: ToString>(header: &[T], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        let header = header.iter().map(T::to_string).collect();
        Self { header, rows: rows.into_iter().collect(), verbose_only: false }
    }

    pub fn verbose_only(self) -> Self {
        Self { verbose_only: true, ..self }
    }
}
