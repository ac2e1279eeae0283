//! What a list of checks found, and what it had to skip.

use super::{Check, Finding, Skipped};

#[derive(Debug, Clone, Default)]
pub struct Findings {
    pub found: Vec<Finding>,
    pub skipped: Vec<Skipped>,
}

/// What a check may return: a [`Finding`], a [`Skipped`] check, or any collection of those.
pub trait CheckOutput {
    fn add_to(self, findings: &mut Findings);
}

impl Findings {
    pub fn of(output: impl CheckOutput) -> Self {
        let mut findings = Self::default();
        findings.add(output);
        findings
    }

    pub fn add(&mut self, output: impl CheckOutput) {
        output.add_to(self);
    }

    pub fn skip(&mut self, check: Check, reason: impl Into<String>) {
        self.add(Skipped::new(check, reason));
    }

    /// Changes each finding.
    pub fn map(self, change: impl FnMut(Finding) -> Finding) -> Self {
        Self { found: self.found.into_iter().map(change).collect(), ..self }
    }
}

impl CheckOutput for Finding {
    fn add_to(self, findings: &mut Findings) {
        findings.found.push(self);
    }
}

impl CheckOutput for Skipped {
    fn add_to(self, findings: &mut Findings) {
        findings.skipped.push(self);
    }
}

impl CheckOutput for Findings {
    fn add_to(self, findings: &mut Findings) {
        findings.add(self.found);
        findings.add(self.skipped);
    }
}

impl<T: CheckOutput> CheckOutput for Option<T> {
    fn add_to(self, findings: &mut Findings) {
        self.into_iter().for_each(|output| findings.add(output));
    }
}

impl<T: CheckOutput> CheckOutput for Vec<T> {
    fn add_to(self, findings: &mut Findings) {
        self.into_iter().for_each(|output| findings.add(output));
    }
}
