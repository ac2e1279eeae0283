//! uv's files of settings, found and combined as uv does it.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use toml::{Table, Value};

use super::repository::{Repository, RepositoryKind};
use super::workspace::{PYPROJECT, items, parse_toml};
use crate::error::{AtPath, Error, Result};
use crate::source::{Source, Variables, paths};

/// Its `Debug` leaves out the settings, which may hold credentials.
pub struct UvSettings {
    /// Each table after the file that has it, the strongest first.
    layers: Vec<(PathBuf, Table)>,
}

impl UvSettings {
    /// Those of uv's project commands, when they run in `folder`.
    pub fn for_project(variables: &Variables, folder: &Path) -> Result<Self> {
        let under = |name, rest| variables.path(name).map(|folder| folder.join(rest));
        let files = if let Some(file) = variables.path("UV_CONFIG_FILE") {
            vec![file.to_owned()]
        } else if variables.is_true("UV_NO_CONFIG") {
            Vec::new()
        } else {
            let folder = folder.canonicalize().at(folder)?;
            let near = folder.ancestors().flat_map(|it| [it.join("uv.toml"), it.join(PYPROJECT)]);
            // uv passes over a `pyproject.toml` that it cannot parse, but not over a `uv.toml`.
            let has_settings = |file: &PathBuf| {
                file.is_file() && (!file.ends_with(PYPROJECT) || matches!(read(file), Ok(Some(_))))
            };
            let user =
                under("XDG_CONFIG_HOME", "uv/uv.toml").or(under("HOME", ".config/uv/uv.toml"));
            let mut shared = variables.paths("XDG_CONFIG_DIRS");
            if shared.is_empty() {
                shared.push("/etc/xdg".into());
            }
            let system = shared.into_iter().chain(["/etc".into()]).map(|it| it.join("uv/uv.toml"));
            let system = system.filter(|_| !variables.is_true("UV_NO_SYSTEM_CONFIG"));
            let all = [
                near.into_iter().find(has_settings),
                user.filter(has_settings),
                system.into_iter().find(has_settings),
            ];
            all.into_iter().flatten().collect()
        };
        let layers = files.into_iter().map(|file| Ok(read(&file)?.map(|table| (file, table))));
        Ok(Self { layers: layers.flatten_ok().collect::<Result<_>>()? })
    }

    /// Those of `uv pip`, for which each file's `[pip]` table comes before all the rest.
    pub fn for_pip_commands(variables: &Variables, folder: &Path) -> Result<Self> {
        let Self { layers } = Self::for_project(variables, folder)?;
        let pip = layers.iter().filter_map(|(file, table)| {
            Some((file.clone(), table.get("pip")?.as_table()?.clone()))
        });
        Ok(Self { layers: pip.collect_vec().into_iter().chain(layers).collect() })
    }

    /// The strongest value, or for a list or a table the entries of all.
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

    /// In uv's order. There may be several default indexes, of which it takes the first.
    pub(super) fn repositories(&self) -> Result<Vec<Repository>> {
        let keys = [
            ("index", RepositoryKind::Index),
            ("extra-index-url", RepositoryKind::Index),
            ("index-url", RepositoryKind::DefaultIndex),
            ("find-links", RepositoryKind::Links),
        ];
        let mut repositories = Vec::new();
        for ((key, kind), (file, table)) in keys.into_iter().cartesian_product(&self.layers) {
            let (value, folder) = (table.get(key), paths::folder_or_dot(file));
            for entry in value.filter(|it| it.is_str()).into_iter().chain(items(value)) {
                let repository = match entry.as_str() {
                    Some(text) => Repository::parse(kind, text, folder),
                    None => Repository::of_entry(entry, folder),
                };
                repositories
                    .push(repository.map_err(|why| Error::invalid(file, format!("{key}: {why}")))?);
            }
        }
        Ok(repositories)
    }
}

/// `None` for a `pyproject.toml` that has no `[tool.uv]`.
fn read(file: &Path) -> Result<Option<Table>> {
    let bytes = Source::Live.read(file).at(file)?;
    let document: Table = parse_toml(&encoding_rs::UTF_8.decode(&bytes).0)
        .map_err(|reason| Error::invalid(file, reason))?;
    Ok(match file.ends_with(PYPROJECT) {
        true => document.get("tool").and_then(|tool| tool.get("uv")?.as_table()).cloned(),
        false => Some(document),
    })
}

impl std::fmt::Debug for UvSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_list().entries(self.layers.iter().map(|(file, _)| file)).finish()
    }
}
