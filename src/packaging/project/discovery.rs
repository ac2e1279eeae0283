//! Finds the file that declares a project's packages, for `lock`, `fix`, `env` and `gate`.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::workspace::PYPROJECT;
use crate::error::{AtPath, Error, Result};
use crate::packaging::{InstallSelection, LockFile, LockKind, Workspace};
use crate::source::{Source, System, paths};
use crate::text::list_or;

const UV_LOCK: &str = "uv.lock";
const PYLOCK: &str = "pylock.toml";
const REQUIREMENTS: &str = "requirements.txt";
const SUPPORTED_NAMES: [&str; 4] = [UV_LOCK, PYLOCK, PYPROJECT, REQUIREMENTS];

/// The lock files of other tools, each with the command that exports it to a supported format.
const UNSUPPORTED_LOCKS: [(&str, &str); 4] = [
    ("poetry.lock", "poetry export --output requirements.txt"),
    ("pdm.lock", "pdm export --output requirements.txt"),
    ("Pipfile.lock", "pipenv requirements > requirements.txt"),
    ("pixi.lock", "pixi run pip freeze > requirements.txt"),
];

impl LockFile {
    /// Reads the file at `path`, or finds one if `path` is a folder. `wanted` holds the extras
    /// and groups that the user named.
    pub fn find(source: &Source, path: &Path, wanted: &InstallSelection) -> Result<Self> {
        if source.is_dir(path) {
            let missing = || {
                Error::invalid(path, format!("the folder has no {}", list_or(SUPPORTED_NAMES, 4)))
            };
            return Self::in_folder(source, path, wanted)?.ok_or_else(missing);
        }
        source.metadata(path).at(path)?;
        let (name, folder) = (paths::file_name(path), paths::parent_or_dot(path));
        match (&*name, path.extension().and_then(|it| it.to_str())) {
            (UV_LOCK, _) => {
                Self::read(source, path, LockKind::UvLock, Some(Workspace::around(source, folder)?))
            }
            (PYPROJECT, _) => Self::from_workspace(source, Workspace::around(source, folder)?),
            (_, Some("toml")) => Self::read(source, path, LockKind::Pylock, None),
            // uv would run a `setup.py`.
            (_, Some("lock" | "py" | "cfg" | "yml" | "yaml" | "json" | "whl"))
                if !name.starts_with("requirements") =>
            {
                Err(unsupported(path))
            }
            _ => Self::read(source, path, LockKind::Requirements, None),
        }
    }

    /// Reads the file in `folder` that is most exact about what gets installed, if there is any.
    pub fn in_folder(
        source: &Source,
        folder: &Path,
        wanted: &InstallSelection,
    ) -> Result<Option<Self>> {
        let existing = |name: &str| {
            Some(paths::without_leading_dot(&folder.join(name))).filter(|it| source.is_file(it))
        };
        let workspace =
            existing(PYPROJECT).map(|_| Workspace::around(source, folder)).transpose()?;
        let foreign = UNSUPPORTED_LOCKS.iter().filter_map(|(name, _)| existing(name)).collect_vec();
        let is_locked =
            workspace.as_ref().is_some_and(|it| source.is_file(it.root().join(UV_LOCK)));
        // A `pyproject.toml` from `uv init`, or with only tool settings, may list no packages.
        let lists_packages = workspace.as_ref().is_some_and(|it| {
            it.has_dependencies()
                || wanted.has_extras_or_groups()
                || (is_locked && it.has_dynamic_dependencies())
        });
        let mut file = match (workspace, existing(PYLOCK), existing(REQUIREMENTS)) {
            (Some(workspace), ..) if is_locked && lists_packages => {
                Self::from_workspace(source, workspace)?
            }
            (_, Some(path), _) => Self::read(source, &path, LockKind::Pylock, None)?,
            (_, _, Some(path)) if !lists_packages || !foreign.is_empty() => {
                Self::read(source, &path, LockKind::Requirements, None)?
            }
            (Some(workspace), ..) => Self::from_workspace(source, workspace)?,
            _ => return foreign.first().map(|path| Err(unsupported(path))).transpose(),
        };
        let project = existing(PYPROJECT).filter(|_| lists_packages && file.workspace.is_none());
        let others = [project, existing(PYLOCK), existing(REQUIREMENTS)].into_iter().flatten();
        file.other_files = others.chain(foreign).filter(|it| !file.includes_file(it)).collect();
        Ok(Some(file))
    }

    /// Reads the workspace's `uv.lock` if it has one, since that is what gets installed.
    fn from_workspace(source: &Source, workspace: Workspace) -> Result<Self> {
        let in_root = |name| paths::without_leading_dot(&workspace.root().join(name));
        let lock = in_root(UV_LOCK);
        if source.is_file(&lock) {
            return Self::read(source, &lock, LockKind::UvLock, Some(workspace));
        }
        // A new resolution could pick other releases than the other tool's lock installs.
        let mut foreign_locks = UNSUPPORTED_LOCKS.iter().map(|(name, _)| in_root(name));
        if let Some(lock) = foreign_locks.find(|it| source.is_file(it)) {
            return Err(unsupported(&lock));
        }
        let member = workspace.members.iter().find(|it| it.name == workspace.named_member);
        let path = member.unwrap_or(&workspace.members[0]).path.clone();
        Self::read(source, &path, LockKind::Project, Some(workspace))
    }
}

/// Returns the working folder if it declares packages, or else the nearest project above it.
pub fn nearest_project(system: &System) -> Option<&Path> {
    let (source, here) = (&system.source, system.working_dir.as_path());
    let mut names = SUPPORTED_NAMES.into_iter().chain(UNSUPPORTED_LOCKS.map(|it| it.0));
    if names.any(|name| source.is_file(here.join(name))) {
        return Some(here);
    }
    let mut in_repository =
        here.ancestors().take_while_inclusive(|it| !source.exists(it.join(".git")));
    in_repository.find(|folder| source.is_file(folder.join(PYPROJECT)))
}

/// Returns the root of the workspace that `folder` is a member of, which holds the environment.
pub fn workspace_root(source: &Source, folder: &Path) -> Option<PathBuf> {
    let workspace = Workspace::around(source, folder).ok()?;
    workspace.named_member.as_ref().map(|_| workspace.root().to_owned())
}

fn unsupported(path: &Path) -> Error {
    let known = UNSUPPORTED_LOCKS.iter().find(|(name, _)| path.ends_with(name));
    let advice = known.map_or("export one with the tool that made it".into(), |(_, command)| {
        format!("export one with `{command}`, and check that")
    });
    Error::invalid(path, format!("not a {}; {advice}", list_or(SUPPORTED_NAMES, 4)))
}
