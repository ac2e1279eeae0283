//! Which file says what a project installs. `lock`, `fix`, `env` and `gate` all ask here.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::file::{LockFile, LockKind};
use super::selection::Selection;
use super::workspace::{PYPROJECT, Workspace};
use crate::error::{AtPath, Error, Result};
use crate::source::{Source, System, paths};
use crate::text::either;

const UV_LOCK: &str = "uv.lock";
const PYLOCK: &str = "pylock.toml";
const REQUIREMENTS: &str = "requirements.txt";
const USUAL_NAMES: [&str; 4] = [UV_LOCK, PYLOCK, PYPROJECT, REQUIREMENTS];

/// The locks that are not read, each with the command that writes one that is.
const FOREIGN_LOCKS: [(&str, &str); 4] = [
    ("poetry.lock", "poetry export --output requirements.txt"),
    ("pdm.lock", "pdm export --output requirements.txt"),
    ("Pipfile.lock", "pipenv requirements > requirements.txt"),
    ("pixi.lock", "pixi run pip freeze > requirements.txt"),
];

impl LockFile {
    /// `path` is a file or a project's folder. `asked` holds the extras and groups that the user named.
    pub fn find(source: &Source, path: &Path, asked: &Selection) -> Result<Self> {
        if source.is_dir(path) {
            return Self::in_folder(source, path, asked)?.ok_or_else(|| {
                Error::invalid(path, format!("it has no {}", either(USUAL_NAMES, 4)))
            });
        }
        source.metadata(path).at(path)?;
        let (name, folder) = (paths::file_name(path), paths::folder_or_dot(path));
        match (&*name, path.extension().and_then(|it| it.to_str())) {
            (UV_LOCK, _) => {
                Self::read(source, path, LockKind::UvLock, Some(Workspace::around(source, folder)?))
            }
            (PYPROJECT, _) => Self::of_project(source, Workspace::around(source, folder)?),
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

    /// The file that says most exactly what is installed there. `None` if the folder has none.
    pub fn in_folder(source: &Source, folder: &Path, asked: &Selection) -> Result<Option<Self>> {
        let present = |name: &str| {
            Some(paths::without_leading_dot(&folder.join(name))).filter(|it| source.is_file(it))
        };
        let workspace =
            present(PYPROJECT).map(|_| Workspace::around(source, folder)).transpose()?;
        let foreign = FOREIGN_LOCKS.iter().filter_map(|(name, _)| present(name)).collect_vec();
        let is_locked =
            workspace.as_ref().is_some_and(|it| source.is_file(it.root().join(UV_LOCK)));
        // `uv init` and tools' settings make projects that leave the requirements to another file.
        let lists_packages = workspace.as_ref().is_some_and(|it| {
            it.has_dependencies()
                || asked.has_optional_parts()
                || (is_locked && it.has_dynamic_dependencies())
        });
        let mut file = match (workspace, present(PYLOCK), present(REQUIREMENTS)) {
            (Some(workspace), ..) if is_locked && lists_packages => {
                Self::of_project(source, workspace)?
            }
            (_, Some(path), _) => Self::read(source, &path, LockKind::Pylock, None)?,
            (_, _, Some(path)) if !lists_packages || !foreign.is_empty() => {
                Self::read(source, &path, LockKind::Requirements, None)?
            }
            (Some(workspace), ..) => Self::of_project(source, workspace)?,
            _ => return foreign.first().map(|path| Err(unsupported(path))).transpose(),
        };
        let project = present(PYPROJECT).filter(|_| lists_packages && file.workspace.is_none());
        let others = [project, present(PYLOCK), present(REQUIREMENTS)].into_iter().flatten();
        file.other_files = others.chain(foreign).filter(|it| !file.reads(it)).collect();
        Ok(Some(file))
    }

    /// Its `uv.lock` if it has one, since that is what gets installed.
    fn of_project(source: &Source, workspace: Workspace) -> Result<Self> {
        let beside = |name| paths::without_leading_dot(&workspace.root().join(name));
        let lock = beside(UV_LOCK);
        if source.is_file(&lock) {
            return Self::read(source, &lock, LockKind::UvLock, Some(workspace));
        }
        // Resolving afresh would check other releases than that lock installs.
        if let Some(lock) =
            FOREIGN_LOCKS.iter().map(|it| beside(it.0)).find(|it| source.is_file(it))
        {
            return Err(unsupported(&lock));
        }
        let member = workspace.members.iter().find(|it| it.name == workspace.named_member);
        let path = member.unwrap_or(&workspace.members[0]).path.clone();
        Self::read(source, &path, LockKind::Project, Some(workspace))
    }
}

/// The working folder if it has a file that says what to install, or else the project that holds it.
pub fn nearest_project(system: &System) -> Option<&Path> {
    let (source, here) = (&system.source, system.working_dir.as_path());
    let mut names = USUAL_NAMES.into_iter().chain(FOREIGN_LOCKS.map(|it| it.0));
    if names.any(|name| source.is_file(here.join(name))) {
        return Some(here);
    }
    let mut in_repository =
        here.ancestors().take_while_inclusive(|it| !source.exists(it.join(".git")));
    in_repository.find(|folder| source.is_file(folder.join(PYPROJECT)))
}

/// The root of the workspace of which `folder` is a member, and which holds its environment.
pub fn workspace_root(source: &Source, folder: &Path) -> Option<PathBuf> {
    let workspace = Workspace::around(source, folder).ok()?;
    workspace.named_member.as_ref().map(|_| workspace.root().to_owned())
}

fn unsupported(path: &Path) -> Error {
    let known = FOREIGN_LOCKS.iter().find(|(name, _)| path.ends_with(name));
    let advice = known.map_or("export one with the tool that made it".into(), |(_, command)| {
        format!("export one with `{command}`, and check that")
    });
    Error::invalid(path, format!("not a {}; {advice}", either(USUAL_NAMES, 4)))
}
