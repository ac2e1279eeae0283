//! Finds the environment that uv, pixi or Poetry created for a project.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use itertools::Itertools;

use crate::error::{Error, Result};
use crate::source::{Sha256, System};

/// Each project manager's lock file, and the command that creates its environment.
const LOCKS: [(&str, &str); 3] =
    [("uv.lock", "uv sync"), ("pixi.lock", "pixi install"), ("poetry.lock", "poetry install")];

/// Returns the environment of the project that contains the working folder.
pub(super) fn find_enclosing_environment(system: &System) -> Result<Option<PathBuf>> {
    for folder in system.working_dir.ancestors() {
        let found = find_environment(system, folder)?;
        if found.is_some() || system.source.exists(folder.join(".git")) {
            return Ok(found);
        }
    }
    Ok(None)
}

/// Returns the environment of the project in `folder`. Fails for a locked project without one,
/// because another Python would otherwise be checked in its place.
pub(super) fn find_environment(system: &System, folder: &Path) -> Result<Option<PathBuf>> {
    let source = &system.source;
    let configured = system.variables.path("UV_PROJECT_ENVIRONMENT");
    let chosen = configured.filter(|_| source.exists(folder.join("pyproject.toml")));
    let inside = [chosen.unwrap_or(".venv".as_ref()), ".pixi/envs/default".as_ref()]
        .map(|name| folder.join(name));
    if let Some(prefix) = inside.into_iter().find(|prefix| source.is_dir(prefix)) {
        return Ok(Some(prefix));
    }
    let others =
        [source.children(folder.join(".pixi/envs")), poetry_environments(system, folder)].concat();
    let lock = LOCKS.iter().find(|(file, _)| source.exists(folder.join(file)));
    let reason = match (&others[..], lock) {
        ([only], _) => return Ok(Some(only.clone())),
        ([], None) => return Ok(None),
        ([], Some((_, command))) => format!("has no environment; run `{command}`, or name one"),
        (several, _) => {
            let several = several.iter().map(|prefix| prefix.display()).join(", ");
            format!("has several environments; name one of {several}")
        }
    };
    Err(Error::invalid(folder, format!("this project {reason}")))
}

/// Returns Poetry's environments for a project, whose names contain a hash of the project's path.
fn poetry_environments(system: &System, project: &Path) -> Vec<PathBuf> {
    let under = |name, rest| system.variables.path(name).map(|folder| folder.join(rest));
    let store = under("POETRY_VIRTUALENVS_PATH", "")
        .or(under("POETRY_CACHE_DIR", "virtualenvs"))
        .or(under("XDG_CACHE_HOME", "pypoetry/virtualenvs"))
        .or(under("HOME", ".cache/pypoetry/virtualenvs"));
    let real = system.source.canonicalize(project).ok();
    let real = real.filter(|real| system.source.exists(real.join("pyproject.toml")));
    let Some((store, real)) = store.zip(real) else { return Vec::new() };
    let hash = URL_SAFE.encode(Sha256::of_bytes(real.as_os_str().as_bytes()).0);
    system.source.glob(store, &format!("*-{}-py*", &hash[..8]))
}
