//! An installed environment, with the project that it belongs to. `env`, `fix` and `gate` all open
//! one this way.

use std::path::{Path, PathBuf};

use super::scope;
use crate::checks::Check;
use crate::error::{Error, Result};
use crate::fix::shell::Shell;
use crate::packaging::{ProjectFile, nearest_project, workspace_root};
use crate::python::Installation;
use crate::python::inspect::Inspector;
use crate::report::{Report, Scope};
use crate::source::{System, paths};
use crate::stack::world::World;
use crate::text::some;

#[derive(Debug)]
pub struct InstalledStack {
    pub world: World,
    pub project: Option<ProjectFile>,
    /// Why the file of its project could not be read. The environment can be checked without it.
    pub unread_project: Option<Error>,
    /// Whether the user pointed at a project, or at nothing, rather than at the environment itself.
    pub is_implied: bool,
}

impl InstalledStack {
    /// `path` is an environment or a project. Without one, it is the active environment.
    pub fn open(inspector: &Inspector, path: Option<&Path>) -> Result<Self> {
        let system = &inspector.system;
        let path = path.map(|path| system.locate(path));
        let root = path.as_deref().and_then(|path| workspace_root(&system.source, path));
        let installation = Installation::find(system, root.as_deref().or(path.as_deref()))?;
        let world = World::new(inspector, installation)?;
        let folder = pointed_at(system, path, &world.installed().installation);
        let project = ProjectFile::of_environment(system, world.installed(), folder.as_deref());
        let (project, unread_project) = match project {
            Ok(project) => (project, None),
            Err(error) => (None, Some(error)),
        };
        Ok(Self { world, project, unread_project, is_implied: folder.is_some() })
    }

    pub fn prefix(&self) -> &Path {
        &self.world.installed().installation.prefix
    }

    pub fn shell(&self) -> Shell {
        Shell::for_project_environment(
            self.world.base(),
            self.world.installed(),
            self.project.as_ref(),
        )
    }

    /// What its project asks for and it does not have.
    pub fn unmet(&self) -> Vec<String> {
        self.project.iter().flat_map(|project| project.unmet_in(self.world.installed())).collect()
    }

    /// Says which project it was taken to belong to, and what of that it does not cover.
    pub fn describe(&self, report: &mut Report) {
        if let Some(error) = &self.unread_project {
            report.skip(Check::OtherFiles, error.to_string());
        }
        let Some(project) = &self.project else { return };
        report.scope = Some(Scope {
            python: self.world.installed().installation.version.map(|it| it.to_string()),
            environment: Some(paths::text(self.prefix())),
            ..scope::of_file(&project.file, &project.selection)
        });
        let unmet = self.unmet();
        if !unmet.is_empty() {
            let (file, unmet) = (project.file.path.display(), some(unmet, 3));
            let reason = format!(
                "{file} asks for {unmet}, which this environment does not have; `stackcheck lock` checks that file"
            );
            report.skip(Check::OtherFiles, reason);
        }
    }
}

/// The folder of the project that the user named or is working in, unless they named the environment.
fn pointed_at(
    system: &System,
    path: Option<PathBuf>,
    installation: &Installation,
) -> Option<PathBuf> {
    let Some(path) = path else { return nearest_project(system).map(Path::to_owned) };
    let is_in_environment =
        [&installation.prefix, &installation.base_prefix].iter().any(|prefix| {
            path == **prefix
                || path.starts_with(prefix.join("lib"))
                || path.starts_with(prefix.join("lib64"))
        });
    (system.source.is_dir(&path) && !is_in_environment).then_some(path)
}
