//! The subject of a plan: an installed environment, the files that list its packages, or both.

use std::path::Path;

use crate::error::{Error, Result};
use crate::packaging::{
    Artifact, InstallSelection, InstallTarget, LockFile, LockedPackage, PythonVersion,
};
use crate::python::Environment;
use crate::python::inspect::Inspector;
use crate::source::System;
use crate::stack::survey::loader_for;
use crate::stack::world::World;

#[derive(Debug, Clone, Copy)]
pub struct FixSubject<'a> {
    /// The environment's prefix or, if nothing is installed, the file.
    pub path: &'a Path,
    pub world: &'a World,
    /// The file that a plan has to edit for its changes to persist, and the extras and groups.
    pub file: Option<(&'a LockFile, &'a InstallSelection)>,
    /// If nothing is installed, the platform and the packages that the file resolves to.
    pub locked: Option<(InstallTarget, &'a [LockedPackage])>,
}

impl<'a> FixSubject<'a> {
    /// Returns the installed environment, as it was when the plan was made.
    pub fn environment(&self) -> Option<&'a Environment> {
        self.locked.is_none().then(|| self.world.installed())
    }

    /// Reads the installed environment again.
    pub fn current_world(&self) -> Result<Option<World>> {
        let Some(environment) = self.environment() else { return Ok(None) };
        World::new(&Inspector::new(System::open(None)?), environment.installation.clone()).map(Some)
    }

    /// Returns the Python and the platform for which wheels have to be chosen.
    pub fn target(&self) -> Result<InstallTarget> {
        if let Some((target, _)) = self.locked {
            return Ok(target);
        }
        let environment @ Environment { installation, .. } = self.world.installed();
        let reason = "the Python version is unknown, so no wheel can be chosen";
        let version = installation.version.ok_or_else(|| Error::invalid(self.path, reason))?;
        let config = loader_for(&self.world.view()?.inspector, environment)?.config;
        let python = PythonVersion { version, is_free_threaded: installation.free_threaded };
        Ok(InstallTarget { python, arch: config.arch, glibc: config.glibc })
    }

    /// Returns whether the file locks this package without a wheel that could be checked.
    pub(super) fn lacks_wheel(&self, name: &str) -> bool {
        let mut packages = self.locked.iter().flat_map(|(_, packages)| *packages);
        packages.any(|it| it.id.name == name && !matches!(it.artifact, Artifact::Wheel { .. }))
    }
}
