//! One set of changes that fixes a whole stack.

use schemars::JsonSchema;
use serde::Serialize;

use crate::checks::Fix;

/// What `stackcheck fix` would do, or did.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Plan {
    /// Shell lines, in order.
    pub commands: Vec<String>,
    pub changes: Vec<PackageChange>,
    /// What the commands change in the user's own files. A lock that uv writes is not among them.
    pub edits: Vec<FileEdit>,
    /// Whether the world after the commands was checked in full.
    pub verified: bool,
    /// The errors that the commands leave.
    pub remaining: Vec<Remaining>,
    /// The size of the wheels that they install, as far as the indexes give it.
    pub download_bytes: u64,
    /// What keeps the plan from being verified.
    pub unverified: Vec<String>,
    /// For each fault that no plan fixes, why none does.
    pub conflicts: Vec<Conflict>,
    /// What the search could not look at.
    pub not_considered: Vec<String>,
    /// Present once `--apply` has carried it out. The findings are then those of the result.
    pub applied: Option<Applied>,
}

impl Plan {
    /// Whether the stack needs no change.
    pub fn is_empty(&self) -> bool {
        self.commands.is_empty() && self.remaining.is_empty() && self.conflicts.is_empty()
    }
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct FileEdit {
    pub path: String,
    /// The changed lines, in the unified format.
    pub diff: String,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct PackageChange {
    pub package: String,
    /// Absent for a new package.
    pub from: Option<String>,
    /// Absent for one that is removed, and the same as `from` for one whose files are written again.
    pub to: Option<String>,
    pub why: String,
    /// Whether it only follows from another change, as NVIDIA's wheels do from torch's.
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
    /// The fault, as its finding puts it.
    pub need: String,
    /// What stands in the way of each way to fix it.
    pub against: Vec<String>,
    pub nearest: Option<String>,
    /// What is left to try, such as a build from source.
    pub fixes: Vec<Fix>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Applied {
    /// The commands that were not run: those that need root, set a variable or delete a file.
    pub left: Vec<String>,
    /// The script that undoes the rest.
    pub undo: Option<String>,
}
