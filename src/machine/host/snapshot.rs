//! A machine in a file. Later releases add keys to a format, and go on reading every earlier one.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Host;
use crate::error::{AtPath, Error, Result};
use crate::python::inventory::Inventory;
use crate::source::Source;

/// Raised only by a change that an older release would misread.
const FORMAT: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Snapshot {
    snapshot_format: u32,
    pub stackcheck_version: String,
    pub label: String,
    pub host: Host,
    pub environment: Option<Inventory>,
}

impl Snapshot {
    pub fn new(label: String, host: Host, environment: Option<Inventory>) -> Self {
        let stackcheck_version = env!("CARGO_PKG_VERSION").into();
        Self { snapshot_format: FORMAT, stackcheck_version, label, host, environment }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = Source::Live.read_text(path).at(path)?;
        Self::parse(text.trim_start_matches('\u{feff}')).map_err(|why| Error::invalid(path, why))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let json: serde_json::Value = serde_json::from_str(text).map_err(|error| match error {
            _ if text.trim().is_empty() => "the file is empty".to_owned(),
            _ if error.is_eof() => format!("the snapshot is cut short at line {}", error.line()),
            _ => format!("not a snapshot, which is JSON: {error}"),
        })?;
        match json["snapshot_format"].as_u64() {
            None => Err("not a snapshot; `stackcheck snapshot` makes one".into()),
            Some(format) if format > FORMAT.into() => Err(format!(
                "a snapshot of format {format}, and this release reads up to format {FORMAT}; \
                 upgrade stackcheck"
            )),
            // From the text again, so that an error has a line number.
            Some(_) => serde_json::from_str(text).map_err(|it| format!("a damaged snapshot: {it}")),
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a snapshot's keys are strings") + "\n"
    }
}
