//! Finds and merges uv's configuration files, as uv does.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use toml::{Table, Value};

use crate::error::{AtPath, Error, Result};
use crate::packaging::project::workspace::{PYPROJECT, items, parse_toml};
use crate::packaging::{Repository, RepositoryKind};
use crate::source::{Source, Variables, paths};

/// uv's configuration. `Debug` omits the settings, which may hold credentials.
pub struct UvSettings {
    /// The path and settings of each file, from the highest precedence to the lowest.
    layers: Vec<(PathBuf, Table)>,
}

impl UvSettings {
    /// Reads the settings that uv's project commands use when they run in `folder`.
    pub fn for_project(variables: &Variables, folder: &Path) -> Result<Self> {
        let env_path = |name, rest| variables.path(name).map(|folder| folder.join(rest));
        let files = if let Some(file) = variables.path("UV_CONFIG_FILE") {
            vec![file.to_owned()]
        } else if variables.is_true("UV_NO_CONFIG") {
            Vec::new()
        } else {
            let folder = folder.canonicalize().at(folder)?;
            let candidates =
                folder.ancestors().flat_map(|it| [it.join("uv.toml"), it.join(PYPROJECT)]);
            // uv skips a `pyproject.toml` that it cannot parse, but fails on such a `uv.toml`.
            let has_settings = |file: &PathBuf| {
                file.is_file() && (!file.ends_with(PYPROJECT) || matches!(read(file), Ok(Some(_))))
            };
            let user = env_path("XDG_CONFIG_HOME", "uv/uv.toml")
                .or(env_path("HOME", ".config/uv/uv.toml"));
            let system_dirs = xdg_config_dirs(variables).into_iter().chain(["/etc".into()]);
            let system = system_dirs.map(|it| it.join("uv/uv.toml"));
            let system = system.filter(|_| !variables.is_true("UV_NO_SYSTEM_CONFIG"));
            let project = candidates.into_iter().find(has_settings);
            let system = system.into_iter().find(has_settings);
            [project, user.filter(has_settings), system].into_iter().flatten().collect()
        };
        let layers = files.into_iter().map(|file| Ok(read(&file)?.map(|table| (file, table))));
        Ok(Self { layers: layers.flatten_ok().collect::<Result<_>>()? })
    }

    /// Reads the settings of `uv pip`, for which any `[pip]` table overrides all top-level keys.
    pub fn for_pip_commands(variables: &Variables, folder: &Path) -> Result<Self> {
        let Self { layers } = Self::for_project(variables, folder)?;
        let pip = layers.iter().filter_map(|(file, table)| {
            Some((file.clone(), table.get("pip")?.as_table()?.clone()))
        });
        Ok(Self { layers: pip.collect_vec().into_iter().chain(layers).collect() })
    }

    /// Returns the value with the highest precedence. Arrays and tables are merged across files.
    pub fn get(&self, key: &str) -> Option<Value> {
        let values = self.layers.iter().filter_map(|(_, table)| table.get(key).cloned());
        values.reduce(|stronger, weaker| match (stronger, weaker) {
            (Value::Array(first), Value::Array(rest)) => Value::Array([first, rest].concat()),
            (Value::Table(first), Value::Table(rest)) => {
                Value::Table(rest.into_iter().chain(first).collect())
            }
            (stronger, _) => stronger,
        })
    }

    /// Returns the repositories in uv's order. Of several default indexes, uv uses the first.
    pub(super) fn repositories(&self) -> Result<Vec<Repository>> {
        let keys = [
            ("index", RepositoryKind::Index),
            ("extra-index-url", RepositoryKind::Index),
            ("index-url", RepositoryKind::DefaultIndex),
            ("find-links", RepositoryKind::FindLinks),
        ];
        let mut repositories = Vec::new();
        for ((key, kind), (file, table)) in keys.into_iter().cartesian_product(&self.layers) {
            let (value, folder) = (table.get(key), paths::parent_or_dot(file));
            for entry in value.filter(|it| it.is_str()).into_iter().chain(items(value)) {
                let repository = match entry.as_str() {
                    Some(text) => Repository::parse(kind, text, folder),
                    None => Repository::from_toml(entry, folder),
                };
                let invalid = |why| Error::invalid(file, format!("{key}: {why}"));
                repositories.push(repository.map_err(invalid)?);
            }
        }
        Ok(repositories)
    }
}

/// Reads the uv settings in `file`. Returns `None` for a `pyproject.toml` without `[tool.uv]`.
fn read(file: &Path) -> Result<Option<Table>> {
    let bytes = Source::Live.read(file).at(file)?;
    let document: Table = parse_toml(&encoding_rs::UTF_8.decode(&bytes).0)
        .map_err(|reason| Error::invalid(file, reason))?;
    Ok(match file.ends_with(PYPROJECT) {
        true => document.get("tool").and_then(|tool| tool.get("uv")?.as_table()).cloned(),
        false => Some(document),
    })
}

pub(super) fn xdg_config_dirs(variables: &Variables) -> Vec<PathBuf> {
    let folders = variables.paths("XDG_CONFIG_DIRS");
    if folders.is_empty() { vec!["/etc/xdg".into()] } else { folders }
}

impl std::fmt::Debug for UvSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_list().entries(self.layers.iter().map(|(file, _)| file)).finish()
    }
}
