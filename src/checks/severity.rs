//! How bad a finding is, and how sure.

use std::fmt;

use crate::stack::survey::Confidence;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// Information.
    Note,
    /// A feature may fail.
    Warning,
    /// Something that the user will run fails.
    Error,
}

/// How bad something is and how sure, with the rule that says so.
#[derive(Debug, Clone)]
pub struct Weight {
    pub severity: Severity,
    pub confidence: Confidence,
    pub rule: &'static str,
    pub reason: String,
}

impl Weight {
    /// For what has its severity by what it is, and not by its circumstances.
    pub fn plain(severity: Severity) -> Self {
        let (rule, reason) = match severity {
            Severity::Error => ("plain-error", "something that will be run fails"),
            Severity::Warning => ("plain-warning", "something may fail"),
            Severity::Note => ("plain-note", "it is only worth knowing"),
        };
        Self { severity, confidence: Confidence::Certain, rule, reason: reason.into() }
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
