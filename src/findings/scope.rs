//! What a run took for the thing to be checked.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

/// The project, the parts of it and the Python that were checked.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Scope {
    /// The folder of the project, or of its workspace.
    pub project: Option<String>,
    /// The workspace's members that were included.
    pub members: Vec<String>,
    /// The file that says what to install.
    pub file: Option<String>,
    pub extras: Vec<String>,
    pub groups: Vec<String>,
    /// Its version.
    pub python: Option<String>,
    /// Absent if the file was checked without being installed.
    pub environment: Option<String>,
    /// How the indexes were weighed, if there were several.
    pub index_strategy: Option<String>,
    pub torch_backend: Option<String>,
}

impl Scope {
    /// On one line, without what the report's `subject` says. `None` for an environment of no project.
    pub fn summary(&self, subject: &str) -> Option<String> {
        let parts = [
            ("project", self.project.as_slice()),
            ("members", &self.members),
            ("file", self.file.as_slice()),
            ("extras", &self.extras),
            ("groups", &self.groups),
            ("Python", self.python.as_slice()),
            ("environment", self.environment.as_slice()),
            ("index strategy", self.index_strategy.as_slice()),
            ("torch backend", self.torch_backend.as_slice()),
        ];
        let news =
            parts.into_iter().filter(|(_, values)| !values.is_empty() && **values != [subject]);
        let summary =
            news.map(|(label, values)| format!("{label} {}", values.join(", "))).join("; ");
        self.file.as_ref().map(|_| summary)
    }
}
