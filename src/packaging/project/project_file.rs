//! Finds the project that an installed environment belongs to.

use std::path::Path;
use std::sync::Arc;

use super::workspace::PYPROJECT;
use crate::error::Result;
use crate::native::elf::CpuArch;
use crate::packaging::{InstallSelection, LockFile, LockKind, nearest_project, workspace_root};
use crate::python::Environment;
use crate::python::requirements::Markers;
use crate::source::{System, paths};

/// The lock or requirements file that declares an environment's packages.
#[derive(Debug, Clone)]
pub struct ProjectFile {
    pub file: Arc<LockFile>,
    /// The extras, groups and workspace members that are installed.
    pub selection: InstallSelection,
    /// Whether the environment belongs to the project, rather than just being active in its folder.
    pub owns_environment: bool,
}

impl ProjectFile {
    /// Finds the project file of `environment`. `user_folder` is the project folder that the user
    /// named or is working in, if any.
    pub fn for_environment(
        system: &System,
        environment: &Environment,
        user_folder: Option<&Path>,
    ) -> Result<Option<Self>> {
        let prefix = &environment.installation.prefix;
        let candidates = [user_folder, Some(paths::parent(prefix)), nearest_project(system)];
        let owner = candidates.into_iter().flatten().find(|it| uses_venv(system, it, prefix));
        let Some(folder) = owner.or(user_folder) else { return Ok(None) };
        let Some(file) = LockFile::in_folder(&system.source, folder, &InstallSelection::default())?
        else {
            return Ok(None);
        };
        let mut selection = InstallSelection::default();
        if file.kind == LockKind::UvLock {
            selection =
                file.infer_selection(&environment.packages, &environment_markers(environment))?;
        }
        Ok(Some(Self { file: file.into(), selection, owns_environment: owner.is_some() }))
    }

    /// Returns whether `uv sync` manages the environment, and so would undo a plain install.
    pub fn is_synced_by_uv(&self) -> bool {
        self.owns_environment && self.file.kind == LockKind::UvLock
    }

    /// Returns the file's requirements that `environment` does not satisfy.
    pub fn unmet_requirements(&self, environment: &Environment) -> Vec<String> {
        self.file.unmet_requirements(&environment.packages, &environment_markers(environment))
    }
}

pub fn environment_markers(environment: &Environment) -> Markers {
    Markers::new(environment.installation.version, CpuArch::current())
}

/// Returns whether uv would use `prefix` as the environment of the project in `folder`, with or
/// without `UV_PROJECT_ENVIRONMENT`.
fn uses_venv(system: &System, folder: &Path, prefix: &Path) -> bool {
    let source = &system.source;
    let root = workspace_root(source, folder).unwrap_or_else(|| folder.to_owned());
    let is_project = source.exists(root.join(PYPROJECT));
    let configured = system.variables.path("UV_PROJECT_ENVIRONMENT").filter(|_| is_project);
    let Ok(prefix) = source.canonicalize(prefix) else { return false };
    let mut names = [Path::new(".venv")].into_iter().chain(configured);
    names.any(|name| source.canonicalize(&root.join(name)).is_ok_and(|it| it == prefix))
}
