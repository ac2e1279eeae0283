//! Where the user's installer would look for packages, and how it would choose among them.

use std::path::Path;

use clap::ValueEnum;
use itertools::{Either, Itertools};
use rayon::prelude::*;
use toml::{Table, Value};

use super::file::{LockFile, LockKind};
use super::indexes::{IndexStrategy, Indexes};
use super::pins::{self, IndexOption};
use super::pip_settings::PipSettings;
use super::repository::{Repository, RepositoryKind};
use super::uv;
use super::uv_settings::UvSettings;
use crate::error::{Error, Result};
use crate::packaging::summaries::{Network, Place};
use crate::source::{Source, Variables};

/// The program whose settings and rules count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Installer<'a> {
    /// `uv sync`, which takes no notice of `[tool.uv.pip]`.
    UvProject,
    UvPip,
    /// With the prefix of its environment.
    Pip(&'a Path),
    /// pip's rules, with uv's indexes if uv has any, and else with pip's. It has the prefix of the
    /// environment, if there is one.
    Unknown(Option<&'a Path>),
}

#[derive(Debug, Clone)]
pub struct Sources {
    /// In the order in which they are searched. At most one is a default index.
    pub repositories: Vec<Repository>,
    /// Whether the installer's built-in default index is searched after them.
    pub(super) uses_builtin_index: bool,
    pub strategy: IndexStrategy,
    /// Whether the user has set the strategy.
    pub(super) is_strategy_set: bool,
    pub torch_backend: Option<String>,
    /// Why each repository that gave no answer was left out.
    pub left_out: Vec<(Place, String)>,
    /// Whether an index that is down is passed over, as pip does and uv does not.
    follows_pip: bool,
    pub(super) is_for_pip: bool,
    pub(super) constraints: Vec<Place>,
    /// uv's other settings that bear on what it resolves.
    pub(super) settings: Settings,
}

/// Its `Debug` leaves out the values, since a proxy's URL may hold a password.
#[derive(Clone, Default)]
pub(super) struct Settings(pub Table);

impl LockFile {
    /// The installer that the file is most likely meant for.
    pub fn installer(&self) -> Installer<'static> {
        let is_made_by_uv = |prefix: &Path| {
            let settings = Source::Live.read_text(prefix.join("pyvenv.cfg")).unwrap_or_default();
            settings.lines().any(|line| line.starts_with("uv ="))
        };
        match &self.workspace {
            Some(workspace) if self.kind == LockKind::UvLock || workspace.is_for_uv() => {
                Installer::UvProject
            }
            _ if is_made_by_uv(&self.folder().join(".venv")) => Installer::UvPip,
            _ => Installer::Unknown(None),
        }
    }
}

impl Sources {
    pub fn of(installer: Installer, file: Option<&LockFile>, indexes: &Indexes) -> Result<Self> {
        let variables: Variables = std::env::vars_os().collect();
        let folder = file.map_or(".".as_ref(), LockFile::folder);
        let uv = match installer {
            Installer::UvProject => UvSettings::for_project(&variables, folder)?,
            _ => UvSettings::for_pip_commands(&variables, folder)?,
        };
        let of_uv = [repositories_in(&variables)?, uv.repositories()?].concat();
        let uv_has_no_index = uv.get("no-index") == Some(true.into());
        let pip = match installer {
            Installer::Pip(prefix) => Some(PipSettings::read(&variables, Some(prefix))?),
            Installer::Unknown(prefix) if of_uv.is_empty() && !uv_has_no_index => {
                Some(PipSettings::read(&variables, prefix)?)
            }
            _ => None,
        };
        let options = file.map(index_options).transpose()?.unwrap_or_default();
        let has_no_index = pip.as_ref().map_or(uv_has_no_index, |pip| pip.is_true("no-index"))
            || options.iter().any(|option| option.repository.is_none());
        let of_file = options.into_iter().filter_map(|option| option.repository).collect_vec();

        // Whoever has given uv an index of their own counts on its rule, which protects a private name.
        let has_uv_index =
            indexes.index.iter().chain(&of_uv).any(|it| it.kind == RepositoryKind::Index);
        let follows_pip = match installer {
            Installer::Pip(_) => true,
            Installer::Unknown(_) => !has_uv_index,
            Installer::UvProject | Installer::UvPip => false,
        };
        let of_settings = pip.as_ref().map_or(Ok(of_uv), PipSettings::repositories)?;
        // A file's `--index-url` overrides pip's settings, and gives way to uv's.
        let rest = if follows_pip { [of_file, of_settings] } else { [of_settings, of_file] };
        let repositories = indexes.repositories().cloned().chain(rest.concat());
        let repositories =
            repositories.filter(|it| !has_no_index || it.kind == RepositoryKind::Links);

        let is_uv = !matches!(installer, Installer::Pip(_));
        let uv_setting = |variable, key| {
            let in_file = || Some(uv.get(key)?.as_str()?.to_owned());
            variables.text(variable).filter(|it| !it.is_empty()).or_else(in_file).filter(|_| is_uv)
        };
        let set_strategy = indexes.index_strategy.or_else(|| {
            IndexStrategy::from_str(&uv_setting("UV_INDEX_STRATEGY", "index-strategy")?, false).ok()
        });
        let usual =
            if follows_pip { IndexStrategy::UnsafeBestMatch } else { IndexStrategy::FirstIndex };
        let backend =
            indexes.torch_backend.clone().or(uv_setting("UV_TORCH_BACKEND", "torch-backend"));
        let kept = uv::RESOLVER_SETTINGS.iter().filter(|_| is_uv);
        let mut sources = Self {
            repositories: in_search_order(repositories),
            uses_builtin_index: !has_no_index,
            strategy: set_strategy.unwrap_or(usual),
            is_strategy_set: set_strategy.is_some(),
            torch_backend: backend.filter(|_| installer != Installer::UvProject),
            left_out: Vec::new(),
            follows_pip,
            is_for_pip: !is_uv,
            constraints: match &pip {
                Some(pip) => pip.places("constraint")?,
                None => Vec::new(),
            },
            settings: Settings(
                kept.filter_map(|key| Some((key.to_string(), uv.get(key)?))).collect(),
            ),
        };
        if matches!(installer, Installer::UvPip | Installer::Unknown(_)) {
            sources.constraints.extend(places_in(&variables, "UV_CONSTRAINT")?);
        }
        sources.uses_builtin_index &=
            !sources.repositories.iter().any(Repository::replaces_builtin_index);
        Ok(sources)
    }

    /// Whether a package may come from more than one index.
    pub fn has_several_indexes(&self) -> bool {
        let indexes = self.repositories.iter().filter(|it| it.kind != RepositoryKind::Links);
        indexes.count() + usize::from(self.uses_builtin_index) > 1
    }

    /// Without the repositories that are down, if the installer would go on without them.
    pub fn without_those_down(mut self, network: Option<&Network>) -> Result<Self> {
        if let Some(network) = network.filter(|_| self.follows_pip) {
            self.leave_out_unreachable(network)?;
        }
        Ok(self)
    }

    /// Adds the repositories that were left out to an error of resolving, which may be their doing.
    pub fn explain(&self, error: Error) -> Error {
        let notes =
            self.left_out.iter().map(|(place, reason)| format!("\n{place} was left out: {reason}"));
        if self.left_out.is_empty() {
            error
        } else {
            Error::usage(format!("{error}{}", notes.format("")))
        }
    }

    /// Leaves out each repository that is down or refuses, as pip does, unless none would remain.
    pub fn leave_out_unreachable(&mut self, network: &Network) -> Result<()> {
        if self.repositories.len() + usize::from(self.uses_builtin_index) < 2 {
            return Ok(());
        }
        let probed = self.repositories.par_iter().map(|it| (it.clone(), probe(it, network)));
        let (reachable, mut failed): (Vec<_>, Vec<_>) =
            probed.partition_map(|(repository, outcome)| match outcome {
                Ok(()) => Either::Left(repository),
                Err(error) => Either::Right((repository.place, error)),
            });
        if reachable.is_empty() && !self.uses_builtin_index {
            return Err(failed.swap_remove(0).1);
        }
        self.repositories = reachable;
        self.left_out = failed.into_iter().map(|(place, error)| (place, error.reason())).collect();
        Ok(())
    }

    /// Lets uv go on to the next index where one refuses a package, which it does not do by itself.
    pub fn pass_over_refusals(&self) -> Self {
        let mut sources = self.clone();
        for index in sources.repositories.iter_mut().filter(|it| it.kind == RepositoryKind::Index) {
            index.options.entry("ignore-error-codes").or_insert(vec![401, 403].into());
        }
        sources
    }

    pub fn without_indexes(mut self) -> Self {
        self.repositories.retain(|it| it.kind == RepositoryKind::Links);
        Self { uses_builtin_index: false, torch_backend: None, ..self }
    }

    /// As a `uv.toml`, with the credentials.
    pub(super) fn to_uv_settings(&self) -> Table {
        let (links, indexes): (Vec<_>, Vec<_>) =
            self.repositories.iter().partition(|it| it.kind == RepositoryKind::Links);
        let mut entries = indexes.iter().map(|index| index.to_entry()).collect_vec();
        // uv searches its built-in index unless another is marked as the default.
        if let Some(last) = entries.last_mut().filter(|_| !self.uses_builtin_index) {
            last.insert("default".into(), true.into());
        }
        let has_no_index = entries.is_empty() && !self.uses_builtin_index;
        let mut settings = self.settings.0.clone();
        settings.extend([
            ("index".into(), Value::from(entries)),
            ("no-index".into(), has_no_index.into()),
            (
                "find-links".into(),
                links.iter().map(|it| it.url_with_secrets()).collect_vec().into(),
            ),
            ("index-strategy".into(), self.strategy.to_string().into()),
        ]);
        settings
    }
}

/// Of several default indexes, and of several with one name or place, the first counts.
fn in_search_order(repositories: impl Iterator<Item = Repository>) -> Vec<Repository> {
    let mut kept: Vec<Repository> = Vec::new();
    for new in repositories {
        let is_replaced_by = |old: &Repository| {
            (old.name().is_some() && old.name() == new.name())
                || (old.kind == new.kind
                    && (old.kind == RepositoryKind::DefaultIndex
                        || old.place.is_same_as(&new.place)))
        };
        if !kept.iter().any(is_replaced_by) {
            kept.push(new);
        }
    }
    kept.sort_by_key(|it| {
        (it.kind == RepositoryKind::Links, it.kind == RepositoryKind::DefaultIndex)
    });
    kept
}

/// Asks it for one page. An index need not have the package, and may say so with a 403.
fn probe(repository: &Repository, network: &Network) -> Result<()> {
    match &repository.place {
        _ if repository.kind == RepositoryKind::NamedIndex => Ok(()),
        Place::File(path) if path.exists() => Ok(()),
        Place::File(path) => Err(Error::invalid(path, "it does not exist")),
        Place::Url(url) if repository.is_flat() => {
            network.client()?.page(url, "*/*", &[]).map(drop)
        }
        Place::Url(url) => {
            let page =
                url.as_folder().join("pip/").map_err(|why| Error::invalid(url.to_string(), why))?;
            let absent = [repository.statuses_for_absent(), vec![403]].concat();
            network.client()?.page(&page, "*/*", &absent).map(drop)
        }
    }
}

/// The lines in which a requirements file says where packages come from.
pub(super) fn index_options(file: &LockFile) -> Result<Vec<IndexOption>> {
    let variables: Variables = std::env::vars_os().collect();
    let parts = file.parts.iter().filter(|_| file.kind == LockKind::Requirements);
    parts.flat_map(|part| pins::index_options(&part.path, &part.text, &variables)).collect()
}

/// Those that uv's variables name.
pub(super) fn repositories_in(variables: &Variables) -> Result<Vec<Repository>> {
    let mut repositories = Vec::new();
    for (name, kind, separator) in uv::INDEX_VARIABLES {
        for text in variables.text(name).unwrap_or_default().split([separator, '\n']) {
            let parsed = (!text.trim().is_empty())
                .then(|| Repository::parse(kind, text.trim(), ".".as_ref()));
            repositories.extend(parsed.transpose().map_err(|why| Error::invalid(name, why))?);
        }
    }
    Ok(repositories)
}

fn places_in(variables: &Variables, name: &str) -> Result<Vec<Place>> {
    let text = variables.text(name).unwrap_or_default();
    let places = text.split_whitespace().map(|it| Place::parse(it, ".".as_ref()));
    places.try_collect().map_err(|why| Error::invalid(name, why))
}

impl std::fmt::Debug for Settings {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}
