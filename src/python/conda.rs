//! `conda-meta`, which alone knows who owns the libraries in a conda prefix's `lib/`.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::Deserialize;

use crate::source::{Source, paths};

#[derive(Debug)]
pub struct CondaPackage {
    pub name: String,
    pub version: String,
    /// Its shared objects, and the `METADATA` of the Python packages that it installs.
    pub files: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Record<'a> {
    name: String,
    version: String,
    #[serde(default, borrow)]
    files: Vec<Cow<'a, str>>,
}

pub fn read(source: &Source, prefix: &Path) -> Vec<CondaPackage> {
    let read_one = |file: &PathBuf| {
        let bytes = source.read(file).ok()?;
        let Record { name, version, files } = serde_json::from_slice(&bytes).ok()?;
        let is_kept =
            |it: &&Cow<str>| paths::is_shared_object(it.as_bytes()) || it.ends_with("/METADATA");
        let files = files.iter().filter(is_kept).map(|file| prefix.join(&**file)).collect();
        Some(CondaPackage { name, version, files })
    };
    source.glob(prefix, "conda-meta/*.json").par_iter().filter_map(read_one).collect()
}
