//! The `evidence` of the findings about a process.

use serde::Serialize;

use crate::version::Version;

/// Field names are keys of the JSON report, and so never change.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Evidence<'a> {
    Files { files: &'a [String] },
    Module { library_version: Version, module_version: Version },
    Nodes { nodes: &'a [&'a str] },
    Cgroup { cgroup: &'a str },
}
