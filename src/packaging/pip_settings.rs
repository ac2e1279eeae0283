//! What `pip install` is set up with, which uv does not read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ini::{Ini, ParseOption};
use itertools::Itertools;

use super::repository::{Repository, RepositoryKind};
use crate::error::{AtPath, Error, Result};
use crate::packaging::summaries::Place;
use crate::source::{Source, Variables};

/// Its `Debug` leaves out the values, which may hold credentials.
pub struct PipSettings(BTreeMap<String, String>);

impl PipSettings {
    /// `prefix` is the environment's, which may have a `pip.conf` of its own.
    pub fn read(variables: &Variables, prefix: Option<&Path>) -> Result<Self> {
        let files: Vec<_> =
            files(variables, prefix).iter().map(|file| parse(file)).try_collect()?;
        // `[install]` in any file overrides `[global]` in all of them, and other sections do not count.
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

    /// The URLs and paths that an option lists. pip passes over a path that is not there.
    pub fn places(&self, option: &str) -> Result<Vec<Place>> {
        let words = self.0.get(option).into_iter().flat_map(|value| value.split_whitespace());
        let places = words.map(|word| Place::parse(word, ".".as_ref()));
        let present =
            places.filter_ok(|place| !matches!(place, Place::File(path) if !path.exists()));
        present.try_collect().map_err(|why| Error::usage(format!("pip's {option} is {why}")))
    }

    pub(super) fn repositories(&self) -> Result<Vec<Repository>> {
        let options = [
            ("extra-index-url", RepositoryKind::Index),
            ("index-url", RepositoryKind::DefaultIndex),
            ("find-links", RepositoryKind::Links),
        ];
        let of_option = |(option, kind)| {
            Ok(self.places(option)?.into_iter().map(move |place| Repository::new(kind, place)))
        };
        options.into_iter().map(of_option).flatten_ok().collect()
    }
}

/// As Python's `configparser` reads it: with values that go on in indented lines, and no escapes.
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

/// The weakest first.
fn files(variables: &Variables, prefix: Option<&Path>) -> Vec<PathBuf> {
    let named = variables.path("PIP_CONFIG_FILE");
    if named == Some("/dev/null".as_ref()) {
        return Vec::new();
    }
    let under = |name, rest| variables.path(name).map(|folder| folder.join(rest));
    let mut shared = variables.paths("XDG_CONFIG_DIRS");
    if shared.is_empty() {
        shared.push("/etc/xdg".into());
    }
    let global = shared.iter().map(|it| it.join("pip/pip.conf")).chain(["/etc/pip.conf".into()]);
    let user = [
        under("HOME", ".pip/pip.conf"),
        under("XDG_CONFIG_HOME", "pip/pip.conf").or(under("HOME", ".config/pip/pip.conf")),
    ];
    // A file that is named takes the place of the user's.
    let user = user.into_iter().flatten().filter(|_| !named.is_some_and(Path::exists));
    let all = global.chain(user).chain(prefix.map(|it| it.join("pip.conf")));
    all.chain(named.map(Path::to_owned)).filter(|file| file.is_file()).collect()
}

impl std::fmt::Debug for PipSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}
