//! The plan as a report shows it: one set of changes that fixes a whole stack.

use schemars::JsonSchema;
use serde::Serialize;

use crate::checks::Fix;

/// The changes that `stackcheck fix` would make, or has made.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Plan {
    /// The shell commands, in order.
    pub commands: Vec<String>,
    pub changes: Vec<PackageChange>,
    /// The edits that the commands make to the user's files, except to a lock that uv writes.
    pub edits: Vec<FileEdit>,
    /// Whether the stack that results from the commands was fully checked.
    pub verified: bool,
    /// The errors that remain after the commands.
    pub remaining: Vec<Remaining>,
    /// The total size of the wheels to install, counting only those whose index gives a size.
    pub download_bytes: u64,
    /// The reasons why the plan is not verified.
    pub unverified: Vec<String>,
    /// An explanation for each fault that no plan fixes.
    pub conflicts: Vec<Conflict>,
    /// The releases, plans and side effects that the search did not consider.
    pub not_considered: Vec<String>,
    /// The result of `--apply`. If it is present, the findings describe the changed stack.
    pub applied: Option<Applied>,
}

impl Plan {
    /// Returns whether the stack needs no change.
    pub fn is_empty(&self) -> bool {
        self.commands.is_empty() && self.remaining.is_empty() && self.conflicts.is_empty()
    }
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct FileEdit {
    pub path: String,
    /// The changed lines, as a unified diff.
    pub diff: String,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct PackageChange {
    pub package: String,
    /// The old version, which is absent for a new package.
    pub from: Option<String>,
    /// The new version, which is absent for a removal and equal to `from` for a reinstall.
    pub to: Option<String>,
    pub why: String,
    /// Whether the change only follows from another, as when NVIDIA's wheels move with torch.
    pub is_implied: bool,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Remaining {
    pub code: &'static str,
    pub package: Option<String>,
    pub message: String,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Conflict {
    /// The message of the fault's finding.
    pub need: String,
    /// The reasons why the possible fixes were rejected.
    pub against: Vec<String>,
    pub nearest: Option<String>,
    /// The fixes that are left to try, such as a build from source.
    pub fixes: Vec<Fix>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Applied {
    /// The commands that were not run, because they need root, set a variable or delete a file.
    pub left: Vec<String>,
    /// The path of the script that undoes the commands that were run.
    pub undo: Option<String>,
}
