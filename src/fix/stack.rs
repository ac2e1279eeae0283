//! What is to be fixed, and what its owner wants of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::obstacle::Hold;
use crate::checks::Judgement;
use crate::error::Result;
use crate::plan::torch::is_companion;
use crate::python::Environment;
use crate::python::inspect::{Origin, Package, PackageId};
use crate::python::requirements::{Markers, Requirement};
use crate::report::Waivers;
use crate::stack::survey::Survey;
use crate::stack::world::World;

pub struct Stack<'a> {
    pub world: World,
    /// The packages of that world.
    pub environment: Arc<Environment>,
    pub markers: Markers,
    /// The requirements in the user's own file, if there is one.
    pub declared: Option<Vec<Requirement>>,
    /// The project's own packages. What they require is `declared`, whatever their metadata says.
    pub members: BTreeSet<String>,
    /// The releases in a project's lock that are not the installed ones. Any change installs them.
    pub unsynced: Vec<PackageId>,
    /// Whether a package that nothing requires any more is sure to be removed, as by `uv sync`.
    pub loses_orphans: bool,
    pub kept: BTreeSet<String>,
    pub waivers: &'a Waivers,
    pub fails_on_warnings: bool,
    pub judge: &'a dyn Fn(&World) -> Result<(Survey, Judgement)>,
}

impl Stack<'_> {
    /// Why a package may not move, if it may not.
    pub(super) fn hold_on(&self, name: &str) -> Option<Hold> {
        let package = self.environment.packages.get(name)?;
        if self.kept.contains(name) {
            Some(Hold::Kept)
        } else if self.environment.conda_package(name).is_some() {
            Some(Hold::Conda)
        } else {
            package.is_editable().then_some(Hold::Editable)
        }
    }

    /// Whether moving a package goes against what the user asked for. `to` is unknown where uv chooses.
    ///
    /// With no file to say so, that is each installed release that pip marks as requested, or that nothing
    /// else requires. People install torch by name unless another package pins that release, and NVIDIA's wheels
    /// only as a means.
    pub(super) fn is_overridden(&self, name: &str, to: Option<&str>) -> bool {
        let packages = &self.environment.packages;
        let is_an_end = |it: &&Arc<Package>| it.has_code || !it.name.starts_with("nvidia-");
        let Some(package) = packages.get(name).filter(is_an_end) else { return false };
        match &self.declared {
            Some(declared) => declared
                .iter()
                .filter(|it| it.name == name)
                .any(|asked| to.map_or(asked.pinned().is_some(), |version| !asked.allows(version))),
            None => {
                let brings_it = |(by, requirement): &(&Package, Requirement)| {
                    let pins_it =
                        requirement.pinned().is_some() && requirement.allows(&package.version);
                    name != "torch" || (pins_it && !is_companion(&by.name))
                };
                let mark = package.metadata.with_file_name("REQUESTED");
                (package.origin == Origin::Pip && self.world.base().source.exists(mark))
                    || !self.markers.requirements_on(name, packages).iter().any(brings_it)
            }
        }
    }

    pub(super) fn installed_version(&self, name: &str) -> Option<pep440_rs::Version> {
        self.environment.packages.get(name)?.version.parse().ok()
    }
}

impl std::fmt::Debug for Stack<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Stack").field("kept", &self.kept).finish_non_exhaustive()
    }
}
