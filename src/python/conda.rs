//! `conda-meta`, which alone knows who owns the libraries in a conda prefix's `lib/`.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rayon::prelude::*;
use serde::Deserialize;

use crate::python::inspect::Inspector;
use crate::safe_url::redact;
use crate::source::{Source, paths};

/// A package that conda installed, which need not be one of Python's.
#[derive(Debug)]
pub struct CondaPackage {
    pub name: String,
    pub version: String,
    /// Such as `cuda129_mkl_py311_h1234567_300`.
    pub build: String,
    /// A name or a URL, without a login.
    pub channel: Option<String>,
    /// Its shared objects, and the `METADATA` of the Python packages that it installs.
    pub files: Vec<PathBuf>,
}

/// The program that keeps a conda prefix.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CondaManager {
    /// conda, mamba or micromamba, which take the same options.
    Program(&'static str),
    /// pixi, with the project's folder. It would undo what any other did.
    Pixi(PathBuf),
}

#[derive(Deserialize)]
struct Record<'a> {
    name: String,
    version: String,
    #[serde(default)]
    build: String,
    channel: Option<String>,
    #[serde(default)]
    subdir: String,
    #[serde(default, borrow)]
    files: Vec<Cow<'a, str>>,
}

pub fn read(inspector: &Inspector, prefix: &Path) -> Vec<CondaPackage> {
    let read_one = |file: &PathBuf| {
        let bytes = inspector.bytes(file)?;
        let Record { name, version, build, channel, subdir, files } =
            inspector.noted(file, serde_json::from_slice(&bytes))?;
        let is_kept = |file: &&Cow<str>| {
            paths::is_shared_object(file.as_bytes())
                || ["/METADATA", "/PKG-INFO", ".egg-info"].iter().any(|end| file.ends_with(end))
        };
        let files = files.iter().filter(is_kept).map(|file| prefix.join(&**file)).collect();
        let channel = channel.map(|it| plain_channel(&it, &subdir));
        Some(CondaPackage { name, version, build, channel, files })
    };
    inspector
        .system
        .source
        .glob(prefix, "conda-meta/*.json")
        .par_iter()
        .filter_map(read_one)
        .collect()
}

/// Some managers record the platform's folder too, and a private channel's URL has `/t/TOKEN`.
fn plain_channel(channel: &str, subdir: &str) -> String {
    let channel = redact(channel.trim_end_matches('/'));
    let channel = channel.strip_suffix(&format!("/{subdir}")).unwrap_or(&channel);
    match channel.split_once("/t/") {
        Some((server, rest)) => [server].into_iter().chain(rest.split('/').skip(1)).join("/"),
        None => channel.to_owned(),
    }
}

impl CondaManager {
    pub fn of(source: &Source, prefix: &Path) -> Self {
        if paths::folder_of(prefix).ends_with(".pixi/envs") {
            return Self::Pixi(prefix.ancestors().nth(3).unwrap_or(prefix).to_owned());
        }
        let history = source.read_text(prefix.join("conda-meta/history")).unwrap_or_default();
        let program =
            history.lines().rev().find_map(|line| line.strip_prefix("# cmd: ")?.split(' ').next());
        let is_it = |name: &&str| program.is_some_and(|path| path.rsplit('/').next() == Some(name));
        Self::Program(["micromamba", "mamba"].into_iter().find(is_it).unwrap_or("conda"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_channel_loses_its_platform_and_its_secrets() {
        for recorded in [
            "https://host/ours/linux-64",
            "https://me:pw@host/ours/",
            "https://host/t/abc/ours/linux-64/",
        ] {
            assert_eq!(plain_channel(recorded, "linux-64"), "https://host/ours");
        }
        assert_eq!(plain_channel("conda-forge", "noarch"), "conda-forge");
    }
}
