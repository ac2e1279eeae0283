//! The environment that a project's manager made.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::source::Sha256;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use itertools::Itertools;

use crate::error::{Error, Result};
use crate::source::System;

/// The file of each manager that makes an environment, with the command that does.
const LOCKS: [(&str, &str); 3] =
    [("uv.lock", "uv sync"), ("pixi.lock", "pixi install"), ("poetry.lock", "poetry install")];

/// The environment of the project that holds the working folder.
pub(super) fn environment_around(system: &System) -> Result<Option<PathBuf>> {
    for folder in system.working_dir.ancestors() {
        let found = environment_of(system, folder)?;
        if found.is_some() || system.source.exists(folder.join(".git")) {
            return Ok(found);
        }
    }
    Ok(None)
}

/// A locked project with no environment is an error: another Python would pass in its place.
pub(super) fn environment_of(system: &System, folder: &Path) -> Result<Option<PathBuf>> {
    let source = &system.source;
    let chosen = system
        .variables
        .path("UV_PROJECT_ENVIRONMENT")
        .filter(|_| source.exists(folder.join("pyproject.toml")));
    let inside = [chosen.unwrap_or(".venv".as_ref()), ".pixi/envs/default".as_ref()]
        .map(|name| folder.join(name));
    if let Some(prefix) = inside.into_iter().find(|prefix| source.is_dir(prefix)) {
        return Ok(Some(prefix));
    }
    let others =
        [source.children(folder.join(".pixi/envs")), made_by_poetry(system, folder)].concat();
    let lock = LOCKS.iter().find(|(file, _)| source.exists(folder.join(file)));
    match (&others[..], lock) {
        ([only], _) => Ok(Some(only.clone())),
        ([], None) => Ok(None),
        ([], Some((_, command))) => Err(Error::invalid(
            folder,
            format!("this project has no environment; run `{command}`, or name one"),
        )),
        (several, _) => {
            let several = several.iter().map(|prefix| prefix.display()).join(", ");
            Err(Error::invalid(
                folder,
                format!("this project has several environments; name one of {several}"),
            ))
        }
    }
}

/// Poetry keeps them in its cache, under names that hold a hash of the project's path.
fn made_by_poetry(system: &System, project: &Path) -> Vec<PathBuf> {
    let under = |name, rest| system.variables.path(name).map(|folder| folder.join(rest));
    let store = under("POETRY_VIRTUALENVS_PATH", "")
        .or(under("POETRY_CACHE_DIR", "virtualenvs"))
        .or(under("XDG_CACHE_HOME", "pypoetry/virtualenvs"))
        .or(under("HOME", ".cache/pypoetry/virtualenvs"));
    let real = system
        .source
        .canonicalize(project)
        .ok()
        .filter(|real| system.source.exists(real.join("pyproject.toml")));
    let Some((store, real)) = store.zip(real) else { return Vec::new() };
    let hash = URL_SAFE.encode(Sha256::of_bytes(real.as_os_str().as_bytes()).0);
    system.source.glob(store, &format!("*-{}-py*", &hash[..8]))
}
