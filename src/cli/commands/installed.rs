//! Opens an installed environment together with its project, for `env`, `fix` and `gate`.

use std::path::{Path, PathBuf};

use super::scope;
use crate::checks::Check;
use crate::error::{Error, Result};
use crate::fix::apply::FixSubject;
use crate::fix::shell::Shell;
use crate::packaging::{ProjectFile, nearest_project, workspace_root};
use crate::python::PythonInstall;
use crate::python::inspect::Inspector;
use crate::report::{ProjectScope, Report};
use crate::source::{System, paths};
use crate::stack::world::World;
use crate::text::list_first;

#[derive(Debug)]
pub struct InstalledStack {
    pub world: World,
    pub project: Option<ProjectFile>,
    /// The error from reading the project's file. The environment can be checked without that file.
    pub project_error: Option<Error>,
    /// Whether the user named a project folder or, naming nothing, works in one.
    pub has_project_folder: bool,
}

impl InstalledStack {
    /// Opens the environment or the project at `path`, or else the active environment.
    pub fn open(inspector: &Inspector, path: Option<&Path>) -> Result<Self> {
        let system = &inspector.system;
        let path = path.map(|path| system.locate(path));
        let root = path.as_deref().and_then(|path| workspace_root(&system.source, path));
        let installation = PythonInstall::find(system, root.as_deref().or(path.as_deref()))?;
        let world = World::new(inspector, installation)?;
        let folder = project_folder(system, path, &world.installed().installation);
        let project = ProjectFile::for_environment(system, world.installed(), folder.as_deref());
        let (project, project_error) = match project {
            Ok(project) => (project, None),
            Err(error) => (None, Some(error)),
        };
        Ok(Self { world, project, project_error, has_project_folder: folder.is_some() })
    }

    pub fn prefix(&self) -> &Path {
        &self.world.installed().installation.prefix
    }

    /// Returns what a plan applies to: the environment, and its project if uv syncs it.
    pub fn subject(&self) -> FixSubject<'_> {
        let project = self.project.as_ref().filter(|project| project.is_synced_by_uv());
        let file = project.map(|project| (&*project.file, &project.selection));
        FixSubject { path: self.prefix(), world: &self.world, file, locked: None }
    }

    pub fn shell(&self) -> Shell {
        let Self { world, project, .. } = self;
        Shell::for_project_environment(world.base(), world.installed(), project.as_ref())
    }

    /// Returns the project's requirements that the environment does not satisfy.
    pub fn unmet_requirements(&self) -> Vec<String> {
        self.project.iter().flat_map(|it| it.unmet_requirements(self.world.installed())).collect()
    }

    /// Records in `report` which project was assumed, and which parts of it were not checked.
    pub fn describe(&self, report: &mut Report) {
        if let Some(error) = &self.project_error {
            report.skip(Check::OtherFiles, error.to_string());
        }
        let Some(project) = &self.project else { return };
        report.scope = Some(ProjectScope {
            python: self.world.installed().installation.version.map(|it| it.to_string()),
            environment: Some(paths::text(self.prefix())),
            ..scope::from_file(&project.file, &project.selection)
        });
        let unmet = self.unmet_requirements();
        if !unmet.is_empty() {
            let (file, unmet) = (project.file.path.display(), list_first(unmet, 3));
            let reason = format!(
                "{file} asks for {unmet}, which this environment does not have; `stackcheck lock` checks that file"
            );
            report.skip(Check::OtherFiles, reason);
        }
    }
}

/// Returns the project folder that the user named or works in, unless they named the environment.
fn project_folder(
    system: &System,
    path: Option<PathBuf>,
    installation: &PythonInstall,
) -> Option<PathBuf> {
    let Some(path) = path else { return nearest_project(system).map(Path::to_owned) };
    let is_in_environment =
        [&installation.prefix, &installation.base_prefix].iter().any(|prefix| {
            path == **prefix
                || ["lib", "lib64"].iter().any(|lib| path.starts_with(prefix.join(lib)))
        });
    (system.source.is_dir(&path) && !is_in_environment).then_some(path)
}
