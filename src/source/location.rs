//! A place in a file, as reports show it.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Location {
    pub path: String,
    pub line: Option<usize>,
}
