//! Reads and writes snapshots, which store a machine as JSON. Later releases may add keys to a
//! format, and must still read every earlier format.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Host;
use crate::error::{AtPath, Error, Result};
use crate::python::inventory::Inventory;
use crate::source::Source;

/// The format version. Increase it only for a change that an older release would misread.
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
            _ => format!("not a snapshot: invalid JSON: {error}"),
        })?;
        match json["snapshot_format"].as_u64() {
            None => Err("not a snapshot; `stackcheck snapshot` makes one".into()),
            Some(format) if format > FORMAT.into() => Err(format!(
                "the snapshot has format {format}, but this release reads only up to format \
                 {FORMAT}; upgrade stackcheck"
            )),
            // Parse the text again, so that an error has a line number.
            Some(_) => serde_json::from_str(text).map_err(|why| format!("damaged snapshot: {why}")),
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a snapshot's keys are strings") + "\n"
    }
}
