//! The record of an environment that a snapshot stores.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::version::Version;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inventory {
    pub prefix: String,
    pub python: Option<Version>,
    /// Each package's version, by its normalised name.
    pub packages: BTreeMap<String, String>,
    /// The CUDA libraries and the libraries that no package owns, keyed by the requested name.
    pub libraries: BTreeMap<String, ResolvedLibrary>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResolvedLibrary {
    pub path: String,
    pub package: Option<String>,
    pub version: Option<String>,
}
