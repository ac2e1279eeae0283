//! `pylock.toml` (PEP 751), and the wheels that it gives one target.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use itertools::Itertools;
use pep440_rs::VersionSpecifiers;
use regex::{Captures, Regex};
use serde::Deserialize;

use super::pins::Pins;
use super::selection::Selection;
use super::target::InstallTarget;
use super::wheel_name::WheelName;
use super::workspace::parse_toml;
use crate::packaging::summaries::{Place, WheelFile};
use crate::python::Packages;
use crate::python::inspect::{PackageId, normalise};
use crate::text::list;
use crate::version::Version;

/// Stands for a hash that the index did not give.
pub(super) const NO_HASH: &str = "0000000000000000000000000000000000000000000000000000000000000000";

/// The part of a marker that only a lock may have, and that the marker parser does not know.
static MEMBERSHIP: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"["']([^"']*)["']\s*(not\s+)?in\s+(extras|dependency_groups)"#)
        .expect("the pattern is valid")
});

/// It has no `Debug`, since its URLs may hold secrets.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Pylock {
    lock_version: String,
    pub requires_python: Option<VersionSpecifiers>,
    environments: Option<Vec<String>>,
    #[serde(default)]
    extras: Vec<String>,
    #[serde(default)]
    dependency_groups: Vec<String>,
    #[serde(default)]
    default_groups: Vec<String>,
    #[serde(default)]
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: Option<String>,
    marker: Option<String>,
    #[serde(default)]
    wheels: Vec<File>,
    /// A wheel or an sdist that was named by its URL or path.
    archive: Option<File>,
    sdist: Option<File>,
}

#[derive(Deserialize)]
struct File {
    name: Option<String>,
    url: Option<String>,
    path: Option<PathBuf>,
    size: Option<u64>,
    #[serde(default)]
    hashes: BTreeMap<String, String>,
    /// What `--hash` lists for its package.
    #[serde(skip)]
    allowed_hashes: Vec<String>,
}

/// A package that installing a lock would bring.
#[derive(Debug)]
pub struct Locked {
    pub id: PackageId,
    pub choice: Choice,
}

/// What an installer would take for it.
#[derive(Debug)]
pub enum Choice {
    Wheel {
        file: WheelFile,
        least_glibc: Option<Version>,
        /// Whether it is a release on an index, as opposed to a file that was named.
        is_published: bool,
    },
    /// An sdist, a folder or a repository, which it would build.
    Source,
    /// Its wheels have only these tags.
    NothingFits(Vec<String>),
}

impl Locked {
    /// Whether an installer would leave what is there. A file that was named is always installed.
    pub fn is_met_in(&self, installed: &Packages) -> bool {
        !matches!(self.choice, Choice::Wheel { is_published: false, .. })
            && self.id.version.is_some()
            && self.has_version_in(installed)
    }

    /// Any version counts for a folder or a repository whose own is not known.
    pub fn has_version_in(&self, installed: &Packages) -> bool {
        let parse = |text: &str| text.parse::<pep440_rs::Version>().ok();
        let is_same =
            |version: &str| self.id.version.as_ref().is_none_or(|own| parse(own) == parse(version));
        installed.get(&self.id.name).is_some_and(|it| is_same(&it.version))
    }
}

impl Pylock {
    pub fn parse(text: &str) -> Result<Self, String> {
        let lock: Self = parse_toml(text)?;
        match lock.lock_version.split('.').next() {
            Some("1") => Ok(lock),
            _ => Err(format!(
                "a lock of version {}, and this release reads version 1",
                lock.lock_version
            )),
        }
    }

    pub(super) fn forget_placeholder_hashes(&mut self) {
        for Package { wheels, archive, .. } in &mut self.packages {
            for file in wheels.iter_mut().chain(archive) {
                file.hashes.retain(|_, hash| hash != NO_HASH);
            }
        }
    }

    /// Leaves only the files that each pin's `--hash` allows, as an installer does. `uv pip compile`
    /// passes over that option.
    pub fn keep_hashed(&mut self, pins: &Pins, target: &InstallTarget) -> Result<(), String> {
        let markers = target.markers();
        for package in &mut self.packages {
            let id = package.id();
            let Some(pin) = pins.behind(&id, &markers).filter(|pin| !pin.hashes.is_empty()) else {
                continue;
            };
            let is_ruled_out =
                |file: &File| file.hashes.get("sha256").is_some_and(|it| !pin.hashes.contains(it));
            let Package { wheels, archive, sdist, .. } = package;
            wheels.retain(|file| !is_ruled_out(file));
            *archive = archive.take().filter(|file| !is_ruled_out(file));
            *sdist = sdist.take().filter(|file| !is_ruled_out(file));
            if wheels.is_empty() && archive.is_none() && sdist.is_none() {
                return Err(format!("no file of {id} for {target} has a hash that --hash lists"));
            }
            for file in wheels.iter_mut().chain(archive) {
                match &pin.hashes[..] {
                    [only] => _ = file.hashes.insert("sha256".into(), only.clone()),
                    several => file.allowed_hashes = several.to_vec(),
                }
            }
        }
        Ok(())
    }

    /// `folder` is where its relative paths start.
    pub fn select(
        &self,
        target: &InstallTarget,
        selection: &Selection,
        folder: &Path,
    ) -> Result<Vec<Locked>, String> {
        require_python(self.requires_python.as_ref(), target)?;
        let extras = known("extra", &selection.extra, &self.extras)?;
        let mut groups = known("group", &selection.group, &self.dependency_groups)?;
        groups.extend(self.default_groups.iter().map(|name| normalise(name)));
        let markers = target.markers();
        let holds = |marker: &String| {
            let settled = MEMBERSHIP.replace_all(marker, |found: &Captures| {
                let chosen = if &found[3] == "extras" { &extras } else { &groups };
                let is_true = chosen.contains(&normalise(&found[1])) == found.get(2).is_none();
                if is_true { "os_name == 'posix'" } else { "os_name != 'posix'" }
            });
            markers
                .holds(&settled)
                .ok_or_else(|| format!("the marker `{marker}` is not understood"))
        };
        if let Some(environments) = &self.environments
            && !environments.iter().map(holds).process_results(|mut all| all.contains(&true))?
        {
            return Err(format!("it is not for {target}, only for {}", list(environments)));
        }
        let mut locked = Vec::new();
        for package in &self.packages {
            if package.marker.as_ref().map_or(Ok(true), holds)? {
                let id = package.id();
                let choice =
                    package.choose(target, folder).map_err(|why| format!("{id}: {why}"))?;
                locked.push(Locked { id, choice });
            }
        }
        match locked.iter().map(|package| &package.id.name).duplicates().next() {
            Some(name) => Err(format!("it has more than one {name} for {target}")),
            None => Ok(locked),
        }
    }
}

pub(super) fn require_python(
    required: Option<&VersionSpecifiers>,
    target: &InstallTarget,
) -> Result<(), String> {
    match required.filter(|it| !admits(it, target.python.version)) {
        Some(it) => Err(format!("it is for Python {it}, not {}; pass --python", target.python)),
        None => Ok(()),
    }
}

/// A version without its last number stands for any release of that series.
pub(super) fn admits(required: &VersionSpecifiers, python: Version) -> bool {
    let latest = format!("{python}.99");
    [python.to_string(), latest].iter().flat_map(|it| it.parse()).any(|it| required.contains(&it))
}

fn known(kind: &str, asked: &[String], offered: &[String]) -> Result<Vec<String>, String> {
    let find = |name: &String| {
        let mut offered = offered.iter().map(|it| normalise(it));
        offered.find(|it| *it == normalise(name)).ok_or_else(|| format!("it has no {kind} {name}"))
    };
    asked.iter().map(find).collect()
}

impl Package {
    fn id(&self) -> PackageId {
        PackageId { name: normalise(&self.name), version: self.version.clone() }
    }

    fn choose(&self, target: &InstallTarget, folder: &Path) -> Result<Choice, String> {
        let files = self.wheels.iter().chain(&self.archive).map(|file| file.locate(folder));
        let files: Vec<_> = files.try_collect()?;
        let wheels = files
            .iter()
            .filter_map(|file| Some((WheelName::parse(&file.name)?, file)))
            .collect_vec();
        if wheels.len() < self.wheels.len() {
            return Err("one of its wheels has a name that is not a wheel's".into());
        }
        let fitting =
            wheels.iter().filter_map(|(name, file)| Some((name.preference(target)?, name, *file)));
        Ok(match fitting.max_by(|a, b| a.0.cmp(&b.0)) {
            Some((_, name, file)) => Choice::Wheel {
                file: file.clone(),
                least_glibc: name.least_glibc(target),
                is_published: self.archive.is_none(),
            },
            None if wheels.is_empty() || self.sdist.is_some() => Choice::Source,
            None => {
                Choice::NothingFits(wheels.iter().map(|(name, _)| name.tags()).unique().collect())
            }
        })
    }
}

impl File {
    fn locate(&self, folder: &Path) -> Result<WheelFile, String> {
        let place = match (&self.path, &self.url) {
            (Some(path), _) => Place::File(folder.join(path)),
            (None, Some(url)) => {
                Place::of_url(url.parse().map_err(|why| format!("a bad URL: {why}"))?)?
            }
            (None, None) => return Err("a file has neither a URL nor a path".into()),
        };
        let name = self.name.clone().unwrap_or_else(|| place.file_name());
        let sha256 = self.hashes.get("sha256").map(|hex| hex.parse()).transpose()?;
        let allowed_hashes = self.allowed_hashes.iter().map(|hex| hex.parse()).try_collect()?;
        Ok(WheelFile { name, place, sha256, allowed_hashes, size: self.size })
    }
}
