//! Reads pip's configuration files and `PIP_*` variables, which uv ignores.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ini::{Ini, ParseOption};
use itertools::Itertools;

use super::uv_settings::xdg_config_dirs;
use crate::error::{AtPath, Error, Result};
use crate::packaging::summaries::UrlOrPath;
use crate::packaging::{Repository, RepositoryKind};
use crate::source::{Source, Variables};

/// The options of `pip install`. `Debug` omits the values, which may hold credentials.
pub struct PipSettings(BTreeMap<String, String>);

impl PipSettings {
    /// Reads the settings, including the `pip.conf` of the environment at `prefix`.
    pub fn read(variables: &Variables, prefix: Option<&Path>) -> Result<Self> {
        let paths = config_files(variables, prefix);
        let files: Vec<_> = paths.iter().map(|file| parse(file)).try_collect()?;
        // `[install]` in any file overrides `[global]` in every file. Other sections are ignored.
        let sections = ["global", "install"].into_iter().cartesian_product(&files);
        let in_files = sections
            .filter_map(|(section, file)| file.section(Some(section)))
            .flat_map(|section| section.iter().map(|(key, value)| (key, value.to_owned())));
        let in_variables = variables
            .names()
            .filter_map(|name| Some((name.strip_prefix("PIP_")?, variables.text(name)?)));
        let all = in_files.chain(in_variables).filter(|(_, value)| !value.trim().is_empty());
        let option = |key: &str| key.trim_start_matches("--").to_lowercase().replace('_', "-");
        Ok(Self(all.map(|(key, value)| (option(key), value)).collect()))
    }

    pub fn has(&self, option: &str) -> bool {
        self.0.contains_key(option)
    }

    pub fn is_true(&self, option: &str) -> bool {
        let value = self.0.get(option).map(|value| value.trim().to_lowercase());
        value.is_some_and(|it| ["1", "true", "t", "yes", "y", "on"].contains(&it.as_str()))
    }

    /// Returns the URLs and paths that `option` lists. As in pip, missing paths are skipped.
    pub fn locations(&self, option: &str) -> Result<Vec<UrlOrPath>> {
        let values = self.0.get(option).into_iter().flat_map(|value| value.split_whitespace());
        let locations = values.map(|value| UrlOrPath::parse(value, ".".as_ref()));
        let existing =
            locations.filter_ok(|it| !matches!(it, UrlOrPath::File(path) if !path.exists()));
        existing.try_collect().map_err(|why| Error::usage(format!("pip's {option} is {why}")))
    }

    pub(super) fn repositories(&self) -> Result<Vec<Repository>> {
        let options = [
            ("extra-index-url", RepositoryKind::Index),
            ("index-url", RepositoryKind::DefaultIndex),
            ("find-links", RepositoryKind::FindLinks),
        ];
        let from_option = |(option, kind)| {
            Ok(self.locations(option)?.into_iter().map(move |it| Repository::new(kind, it)))
        };
        options.into_iter().map(from_option).flatten_ok().collect()
    }
}

/// Parses `file` as Python's `configparser` does: with indented continuation lines and no escapes.
fn parse(file: &Path) -> Result<Ini> {
    let options = ParseOption {
        enabled_quote: false,
        enabled_escape: false,
        enabled_indented_mutiline_value: true,
        ..ParseOption::default()
    };
    let bytes = Source::Live.read(file).at(file)?;
    Ini::load_from_str_opt(&encoding_rs::UTF_8.decode(&bytes).0, options)
        .map_err(|why| Error::invalid(file, format!("line {}: {}", why.line, why.msg)))
}

/// Returns pip's configuration files, from the lowest precedence to the highest.
fn config_files(variables: &Variables, prefix: Option<&Path>) -> Vec<PathBuf> {
    let explicit_file = variables.path("PIP_CONFIG_FILE");
    if explicit_file == Some("/dev/null".as_ref()) {
        return Vec::new();
    }
    let env_path = |name, rest| variables.path(name).map(|folder| folder.join(rest));
    let shared = xdg_config_dirs(variables);
    let global = shared.iter().map(|it| it.join("pip/pip.conf")).chain(["/etc/pip.conf".into()]);
    let user = [
        env_path("HOME", ".pip/pip.conf"),
        env_path("XDG_CONFIG_HOME", "pip/pip.conf").or(env_path("HOME", ".config/pip/pip.conf")),
    ];
    // An existing `PIP_CONFIG_FILE` replaces the user's configuration files.
    let user = user.into_iter().flatten().filter(|_| !explicit_file.is_some_and(Path::exists));
    let all = global.chain(user).chain(prefix.map(|it| it.join("pip.conf")));
    all.chain(explicit_file.map(Path::to_owned)).filter(|file| file.is_file()).collect()
}

impl std::fmt::Debug for PipSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}
