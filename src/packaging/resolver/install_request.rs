//! Resolves new requirements with uv, against the packages that are already installed.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use toml::{Table, Value};

use super::stub_wheels;
use crate::error::Result;
use crate::packaging::index::args::IndexStrategy;
use crate::packaging::invocation::split_url;
use crate::packaging::summaries::UrlOrPath;
use crate::packaging::uv::{self, CompileOptions, UvError};
use crate::packaging::{IndexConfig, LockedPackage, Pins, Repository, RepositoryKind, Resolver};
use crate::python::inspect::{CoreMetadata, PackageId, requirement_name};
use crate::safe_url::SafeUrl;
use crate::source::paths;

const STUB_WHEELS_DIR: &str = "stub-wheels";
/// The name of the project that [`index_pins_project`] generates.
const INDEX_PINS_PROJECT: &str = "tied-packages";

/// The inputs for resolving an installation into an existing environment.
#[derive(Default)]
pub struct InstallRequest {
    /// The requirements, as lines of a requirements file.
    pub requirements: Vec<String>,
    /// The direct URLs in `requirements`, with their credentials.
    pub urls: Vec<SafeUrl>,
    pub constraints: Vec<String>,
    /// Versions to keep if they satisfy the requirements, as pip does for installed packages.
    pub preferences: Vec<PackageId>,
    /// Indexes to search in addition to the configured ones.
    pub indexes: Vec<SafeUrl>,
    /// Maps a package name to the only index that it may come from, as `tool.uv.sources` does.
    pub index_pins: BTreeMap<String, Repository>,
    /// Whether to skip releases that have no wheel. A real installer would build them.
    pub wheels_only: bool,
}

impl Resolver<'_> {
    /// Writes stub wheels, so that uv can resolve these releases even if no index has them.
    pub fn write_stub_wheels(
        &self,
        releases: impl IntoIterator<Item = CoreMetadata>,
    ) -> Result<()> {
        stub_wheels::write(&self.uv()?.scratch.path(STUB_WHEELS_DIR), releases)
    }

    /// Returns whether uv resolved `locked` to a wheel from [`Self::write_stub_wheels`].
    pub fn is_stub_wheel(&self, locked: &LockedPackage) -> bool {
        self.uv().is_ok_and(|uv| stub_wheels::is_in(&uv.scratch.path(STUB_WHEELS_DIR), locked))
    }

    /// Resolves the request against `sources`. The outer error is a failure to set uv up or to read
    /// its output, and may name `error_path`. The inner error is uv's own.
    pub fn resolve_install(
        &self,
        additions: &InstallRequest,
        sources: &IndexConfig,
        error_path: &Path,
    ) -> Result<Result<Vec<LockedPackage>, UvError>> {
        let (scratch, mut sources) = (&self.uv()?.scratch, sources.clone());
        let to_index =
            |url: &SafeUrl| Repository::new(RepositoryKind::Index, UrlOrPath::Url(url.clone()));
        sources.repositories.splice(..0, additions.indexes.iter().map(to_index));
        if !additions.indexes.is_empty() {
            sources.strategy = IndexStrategy::UnsafeBestMatch;
        }
        let stub_wheels_dir = UrlOrPath::File(scratch.path(STUB_WHEELS_DIR));
        sources.repositories.push(Repository::new(RepositoryKind::FindLinks, stub_wheels_dir));

        let with_credentials = |line: &String| match split_url(line, &additions.urls) {
            Some((before_url, url)) => format!("{before_url}{}", url.unredacted()),
            None => line.clone(),
        };
        let mut wanted = additions.requirements.iter().map(with_credentials).collect_vec();
        if let Some(project) = index_pins_project(additions) {
            let file = scratch.write("pins/pyproject.toml", project.to_string().as_bytes())?;
            wanted.push(uv::project_requirement(INDEX_PINS_PROJECT, "", paths::parent(&file)));
        }
        let constraints = additions.constraints.join("\n");
        let compile = CompileOptions {
            inputs: vec![scratch.write("requirements.in", wanted.join("\n").as_bytes())?],
            local_projects: vec![INDEX_PINS_PROJECT.into()],
            constraints: vec![scratch.write("constraints.txt", constraints.as_bytes())?],
            wheels_only: additions.wheels_only,
            ..CompileOptions::default()
        };
        self.compile(&compile, &sources, &additions.preferences, None, error_path, &Pins::default())
    }
}

/// Generates a `pyproject.toml` that pins the requested packages to their indexes, since uv can do
/// that only through `tool.uv.sources`.
fn index_pins_project(
    InstallRequest { requirements, index_pins, .. }: &InstallRequest,
) -> Option<Table> {
    let names =
        requirements.iter().filter(|line| !line.contains('@')).map(|line| requirement_name(line));
    let pins = names.unique().filter_map(|name| index_pins.get_key_value(&name)).collect_vec();
    let names = pins.iter().map(|(name, _)| name.as_str()).collect_vec();
    let indexes = pins.iter().map(|(_, index)| *index).unique_by(|index| index.name());
    let indexes = indexes.map(Repository::to_toml).collect_vec();
    let source = |(name, index): &(&String, &Repository)| {
        let index = index.name().unwrap_or_default();
        (name.to_string(), Value::from(toml::toml! { index = index }))
    };
    let sources: Table = pins.iter().map(source).collect();
    (!pins.is_empty()).then(|| {
        toml::toml! {
            [project]
            name = INDEX_PINS_PROJECT
            version = "0"
            dependencies = names
            [tool.uv]
            index = indexes
            sources = sources
            workspace = {}
        }
    })
}

impl std::fmt::Debug for InstallRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_list().entries(self.requirements.iter().map(|line| requirement_name(line))).finish()
    }
}
