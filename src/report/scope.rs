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
    pub file: String,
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
    /// On one line, without what the report's `subject` says.
    pub fn summary(&self, subject: &str) -> String {
        let parts = [
            ("project", self.project.as_slice()),
            ("members", &self.members),
            ("file", std::slice::from_ref(&self.file)),
            ("extras", &self.extras),
            ("groups", &self.groups),
            ("Python", self.python.as_slice()),
            ("environment", self.environment.as_slice()),
            ("index strategy", self.index_strategy.as_slice()),
            ("torch backend", self.torch_backend.as_slice()),
        ];
        // In a gate, the subject is a path with such words after it in brackets.
        let path = subject.split(" (").next().unwrap_or(subject);
        let given =
            parts.into_iter().filter(|(_, values)| !values.is_empty() && **values != [path]);
        let words = given.map(|(label, values)| format!("{label} {}", values.join(", ")));
        words.filter(|words| !subject.contains(words)).join("; ")
    }
}
