//! The releases of one package that could be installed for a target.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use itertools::Itertools;
use pep440_rs::Version;

use super::index_page::ListedFile;
use super::pylock::admits;
use super::repository::{Repository, RepositoryKind};
use super::target::InstallTarget;
use super::wheel_name::WheelName;
use crate::packaging::summaries::WheelFile;
use crate::python::inspect::normalise;
use crate::safe_url::SafeUrl;

/// What the user's repositories have of one package.
#[derive(Debug, Default)]
pub struct Listing {
    /// The oldest first. Of one version, the build that an installer would take comes last.
    pub releases: Vec<Release>,
    /// When each public version first appeared, where a repository says so.
    pub dates: BTreeMap<Version, SystemTime>,
    pub sdists: BTreeSet<Version>,
    /// Every public version on the default index, whatever it was built for.
    pub on_default_index: BTreeSet<Version>,
}

/// One wheel that fits the target.
#[derive(Debug, Clone)]
pub struct Release {
    pub name: String,
    pub version: Version,
    pub wheel: WheelFile,
    pub repository: Repository,
    /// Whether `==VERSION` might install another wheel.
    pub is_ambiguous: bool,
}

impl Listing {
    pub(super) fn add(
        &mut self,
        name: &str,
        repository: &Repository,
        files: Vec<ListedFile>,
        target: &InstallTarget,
    ) {
        let mut fitting = Vec::new();
        for listed in &files {
            let Some(version) = version_in(&listed.file.name, name) else { continue };
            let public = version.clone().without_local();
            if let Some(uploaded) = listed.uploaded {
                let first = self.dates.entry(public.clone()).or_insert(uploaded);
                *first = uploaded.min(*first);
            }
            if repository.kind == RepositoryKind::DefaultIndex {
                self.on_default_index.insert(public.clone());
            }
            let pythons = listed.requires_python.as_ref().and_then(|it| it.parse().ok());
            match WheelName::parse(&listed.file.name) {
                _ if listed.is_yanked
                    || pythons.is_some_and(|it| !admits(&it, target.python.version)) => {}
                Some(wheel) => {
                    // Links are where a release has one build for each torch.
                    let build = repository.is_flat().then_some(wheel.build);
                    fitting.extend(
                        wheel.preference(target).map(|rank| ((version, build), rank, &listed.file)),
                    );
                }
                None => _ = self.sdists.insert(public),
            }
        }
        let best = fitting.into_iter().sorted_by(|a, b| b.1.cmp(&a.1)).unique_by(|it| it.0.clone());
        for ((version, _), _, wheel) in best.collect_vec().into_iter().rev() {
            self.push(name, version, wheel.clone(), repository);
        }
    }

    pub(super) fn push(
        &mut self,
        name: &str,
        version: Version,
        wheel: WheelFile,
        repository: &Repository,
    ) {
        let is_copy =
            |other: &Release| wheel.sha256.is_some() && other.wheel.sha256 == wheel.sha256;
        if self.releases.iter().any(is_copy) {
            return;
        }
        let (name, repository) = (name.to_owned(), repository.clone());
        let mut release = Release { name, version, wheel, repository, is_ambiguous: false };
        for other in &mut self.releases {
            other.is_ambiguous |= other.is_confused_with(&release);
            release.is_ambiguous |= release.is_confused_with(other);
        }
        let position = self.releases.partition_point(|other| other.version <= release.version);
        self.releases.insert(position, release);
    }

    pub fn date_of(&self, version: &Version) -> Option<SystemTime> {
        self.dates.get(&version.clone().without_local()).copied()
    }
}

impl Release {
    /// The URL by which it has to be named, if its version would not get it in place of `installed`.
    pub fn needed_url(&self, installed: Option<&Version>) -> Option<SafeUrl> {
        let is_needed = self.is_ambiguous || installed.is_some_and(|it| self.is_met_by(it));
        self.wheel.place.to_url().filter(|_| is_needed)
    }

    /// The index that an installer has to be told of.
    pub fn named_index(&self) -> Option<SafeUrl> {
        self.repository
            .place
            .to_url()
            .filter(|_| self.repository.kind == RepositoryKind::NamedIndex)
    }

    fn is_confused_with(&self, other: &Self) -> bool {
        other.named_index().is_none() && self.is_met_by(&other.version)
    }

    /// To an installer, `2.9.1+cpu` satisfies `==2.9.1`.
    fn is_met_by(&self, version: &Version) -> bool {
        self.version == *version || self.version == version.clone().without_local()
    }
}

impl std::fmt::Display for Release {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} {}", self.name, self.version)
    }
}

/// `None` for a file of another package, and for one that is neither a wheel nor an sdist.
fn version_in(file_name: &str, package: &str) -> Option<Version> {
    let (name, version) = match file_name.strip_suffix(".whl") {
        Some(stem) => stem.split('-').next_tuple()?,
        None => file_name
            .strip_suffix(".tar.gz")
            .or(file_name.strip_suffix(".zip"))?
            .rsplit_once('-')?,
    };
    version.parse().ok().filter(|_| normalise(name) == package)
}
