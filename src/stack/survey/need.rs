//! Describes how much a file is needed. Even in a healthy environment, dozens of files do not load.

use schemars::JsonSchema;
use serde::Serialize;

use crate::matrix::Need;

/// The result of the first rule in `need_rules.rs` that applies to a file.
#[derive(Debug, Clone)]
pub struct FileNeed {
    /// The rule's name.
    pub rule: &'static str,
    pub level: Need,
    pub confidence: Confidence,
    pub reason: String,
    /// The module whose import fails if this file does, if the rule can tell.
    pub importer: Option<String>,
}

impl FileNeed {
    pub fn is_non_optional(&self) -> bool {
        self.level > Need::Optional
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Confidence {
    Certain,
    Likely,
}
