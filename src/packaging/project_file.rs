//! The project that an installed environment belongs to.

use std::path::Path;
use std::sync::Arc;

use super::discovery::{nearest_project, workspace_root};
use super::file::{LockFile, LockKind};
use super::selection::Selection;
use super::workspace::PYPROJECT;
use crate::error::Result;
use crate::native::elf::Machine;
use crate::python::Environment;
use crate::python::requirements::Markers;
use crate::source::{System, paths};

/// A file that says what an environment should have.
#[derive(Debug, Clone)]
pub struct ProjectFile {
    pub file: Arc<LockFile>,
    /// The parts of it that are installed.
    pub selection: Selection,
    /// Whether the environment is the project's own, and not merely active in its folder.
    pub owns_environment: bool,
}

impl ProjectFile {
    /// `pointed_at` is the project's folder, if the user named that or is working in it.
    pub fn of_environment(
        system: &System,
        environment: &Environment,
        pointed_at: Option<&Path>,
    ) -> Result<Option<Self>> {
        let prefix = &environment.installation.prefix;
        let candidates = [pointed_at, Some(paths::folder_of(prefix)), nearest_project(system)];
        let owner = candidates.into_iter().flatten().find(|folder| owns(system, folder, prefix));
        let Some(folder) = owner.or(pointed_at) else { return Ok(None) };
        let Some(file) = LockFile::in_folder(&system.source, folder, &Selection::default())? else {
            return Ok(None);
        };
        let selection = match file.kind {
            LockKind::UvLock => {
                file.selection_in(&environment.packages, &markers_of(environment))?
            }
            _ => Selection::default(),
        };
        Ok(Some(Self { file: file.into(), selection, owns_environment: owner.is_some() }))
    }

    /// Whether `uv sync` keeps the environment, and would undo a plain install.
    pub fn is_synced_by_uv(&self) -> bool {
        self.owns_environment && self.file.kind == LockKind::UvLock
    }

    /// What the file asks for and the environment does not have.
    pub fn unmet_in(&self, environment: &Environment) -> Vec<String> {
        self.file.unmet_in(&environment.packages, &markers_of(environment))
    }
}

pub fn markers_of(environment: &Environment) -> Markers {
    Markers::new(environment.installation.version, Machine::of_this_program())
}

/// Whether uv would take `prefix` for the environment of the project in `folder`, with or without
/// `UV_PROJECT_ENVIRONMENT`.
fn owns(system: &System, folder: &Path, prefix: &Path) -> bool {
    let source = &system.source;
    let root = workspace_root(source, folder).unwrap_or_else(|| folder.to_owned());
    let chosen = system
        .variables
        .path("UV_PROJECT_ENVIRONMENT")
        .filter(|_| source.exists(root.join(PYPROJECT)));
    let real = |path: &Path| source.canonicalize(path).ok();
    [Path::new(".venv")]
        .into_iter()
        .chain(chosen)
        .any(|name| real(&root.join(name)).is_some_and(|it| Some(it) == real(prefix)))
}
