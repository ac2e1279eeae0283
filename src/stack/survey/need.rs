//! How much a file is needed. In a healthy environment, dozens of files do not load.

use schemars::JsonSchema;
use serde::Serialize;

use crate::matrix::Need;

/// What the first of the rules in `need_rules.rs` that applies to a file says of it.
#[derive(Debug, Clone)]
pub struct FileNeed {
    /// The rule's name.
    pub rule: &'static str,
    pub level: Need,
    pub confidence: Confidence,
    pub reason: String,
    /// The module whose import fails with it, if the rule foretells that.
    pub importer: Option<String>,
}

impl FileNeed {
    pub fn matters(&self) -> bool {
        self.level > Need::Optional
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Confidence {
    Certain,
    Likely,
}
