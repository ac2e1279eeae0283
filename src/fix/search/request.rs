//! The input of a search: the stack to fix, and the user's constraints.

use std::collections::BTreeSet;

use crate::checks::{Code, Findings};
use crate::error::Result;
use crate::fix::choices::UserChoices;
use crate::python::Packages;
use crate::python::inspect::PackageId;
use crate::stack::survey::Survey;
use crate::stack::world::World;

pub struct Request<'a> {
    pub world: World,
    pub choices: UserChoices,
    /// The project's own packages. The user's file overrides the requirements in their metadata.
    pub workspace_members: BTreeSet<String>,
    /// The locked releases that are not installed. Any `uv sync` would install them.
    pub unsynced: Vec<PackageId>,
    /// Whether the installer removes the packages that nothing requires, as `uv sync` does.
    pub removes_orphans: bool,
    pub fails_on_warnings: bool,
    /// Returns whether a finding with this code and package is waived.
    pub is_waived: &'a dyn Fn(Code, Option<&str>) -> bool,
    /// Runs the checks on a changed world.
    pub check: &'a dyn Fn(&World) -> Result<(Survey, Findings)>,
}

impl Request<'_> {
    /// Returns the packages as they are before any change.
    pub(in crate::fix) fn installed(&self) -> &Packages {
        &self.choices.environment.packages
    }
}

impl std::fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Request").field("kept", &self.choices.kept).finish_non_exhaustive()
    }
}
