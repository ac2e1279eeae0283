//! The `evidence` that only findings about containers have. Field names are keys of the JSON report.

use serde::Serialize;


#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum ContainerEvidence<'a> {
    Start { stops_start: bool },
    AsWritten { blocked_as_written: &'a [String] },
    Hooks { unknown_hooks: Vec<&'a str> },
}
