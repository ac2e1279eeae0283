//! Records which project, extras, groups and Python a command selected.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

/// The project, extras, groups and Python that were checked.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
#[schemars(rename = "Scope")]
pub struct ProjectScope {
    /// The folder of the project, or of its workspace.
    pub project: Option<String>,
    /// The workspace's members that were included.
    pub members: Vec<String>,
    /// The lock or requirements file.
    pub file: String,
    pub extras: Vec<String>,
    pub groups: Vec<String>,
    /// The version of Python.
    pub python: Option<String>,
    /// The environment's path. Absent if the file was checked without being installed.
    pub environment: Option<String>,
    /// The strategy for choosing between indexes, if there were several.
    pub index_strategy: Option<String>,
    pub torch_backend: Option<String>,
}

impl ProjectScope {
    /// Formats the scope as one line, leaving out whatever the report's `subject` already shows.
    pub(super) fn summary(&self, subject: &str) -> String {
        let fields = [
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
        // For `gate`, the subject is a path followed by some of these fields in brackets.
        let path = subject.split(" (").next().unwrap_or(subject);
        let fields = fields.iter().filter(|(_, values)| !values.is_empty() && **values != [path]);
        let texts = fields.map(|(label, values)| format!("{label} {}", values.join(", ")));
        texts.filter(|text| !subject.contains(text)).join("; ")
    }
}
