//! A path and an optional line number, as reports show them.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Location {
    pub path: String,
    pub line: Option<usize>,
}
