//! What is read from a `uv.lock` itself. uv works out what it installs.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use serde::Deserialize;
use toml::Value;

use super::file::LockFile;
use super::pins::Section;
use super::pylock::NO_HASH;
use super::selection::Selection;
use super::workspace::parse_toml;
use crate::error::{Error, Result};
use crate::python::Packages;
use crate::python::requirements::Markers;

#[derive(Deserialize)]
struct UvLock {
    #[serde(default)]
    package: Vec<Lists>,
    /// It has the groups of a root that is no project.
    #[serde(default)]
    manifest: Lists,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Lists {
    name: String,
    version: String,
    source: toml::Table,
    dependencies: Vec<Dependency>,
    optional_dependencies: BTreeMap<String, Vec<Dependency>>,
    #[serde(alias = "dependency-groups")]
    dev_dependencies: BTreeMap<String, Vec<Dependency>>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    /// Present where the lock has several builds of the package.
    version: Option<String>,
    marker: Option<String>,
}

/// A package that two locks have differently.
#[derive(Debug)]
pub struct LockChange {
    pub package: String,
    /// Its versions in each, of which there may be none or several.
    versions: [String; 2],
}

impl LockFile {
    /// The members, extras and groups of this `uv.lock` that an environment was synced with. uv
    /// keeps no record of them, so a list counts if all of it is installed.
    pub fn selection_in(&self, installed: &Packages, markers: &Markers) -> Result<Selection> {
        let Some(workspace) = &self.workspace else { return Ok(Selection::default()) };
        let lock: UvLock =
            parse_toml(self.text()).map_err(|why| Error::invalid(&self.path, why))?;
        let is_member = |it: &&Lists| workspace.member_names().contains(&it.name);
        let all = lock.package.iter().filter(is_member).collect_vec();
        let is_synced = |member: &&Lists| {
            let mut needed = member.applying(&Section::Main, &member.dependencies, markers);
            workspace.named_member.as_ref() == Some(&member.name)
                || needed
                    .all(|it| workspace.member_names().contains(&it.name) || it.is_in(installed))
        };
        let mut members = all.iter().copied().filter(is_synced).collect_vec();
        let mut selection = Selection::default();
        if members.is_empty() || members.len() == all.len() {
            members = all.into_iter().chain([&lock.manifest]).collect();
        } else {
            selection.members = members.iter().map(|member| member.name.clone()).collect();
        }

        let lists = members.iter().flat_map(|member| member.optional_lists(markers));
        let conflicts = workspace.conflicts();
        for (section, lists) in lists.into_group_map().into_iter().sorted_by(|a, b| a.0.cmp(&b.0)) {
            let needed = lists.concat();
            let mut rivals = conflicts.iter().filter(|set| set.contains(&section)).flatten();
            if !needed.is_empty()
                && needed.iter().all(|it| it.is_in(installed))
                && !rivals.any(|rival| selection.includes(rival))
            {
                selection.add(&section);
            }
        }
        Ok(selection)
    }
}

impl Lists {
    fn optional_lists(&self, markers: &Markers) -> Vec<(Section, Vec<&Dependency>)> {
        let extras =
            self.optional_dependencies.iter().map(|(name, it)| (Section::Extra(name.clone()), it));
        let groups =
            self.dev_dependencies.iter().map(|(name, it)| (Section::Group(name.clone()), it));
        let applying = |(section, list): (Section, _)| {
            let needed = self.applying(&section, Vec::as_slice(list), markers).collect();
            (section, needed)
        };
        extras.chain(groups).map(applying).collect()
    }

    fn applying<'a>(
        &self,
        section: &Section,
        list: &'a [Dependency],
        markers: &Markers,
    ) -> impl Iterator<Item = &'a Dependency> {
        // This is how uv's markers name a list that conflicts with another.
        let own = format!("{}-{}", self.name.len(), self.name);
        let extra = match section {
            Section::Extra(name) => format!("extra-{own}-{name}").parse().ok(),
            Section::Group(name) => format!("group-{own}-{name}").parse().ok(),
            Section::Main | Section::Constraints => None,
        };
        list.iter().filter(move |it| {
            it.marker
                .as_ref()
                .is_none_or(|it| markers.holds_with(it, extra.as_slice()) == Some(true))
        })
    }
}

impl Dependency {
    /// Extras such as `cpu` and `cu128` name the same packages, and differ in the build.
    fn is_in(&self, installed: &Packages) -> bool {
        let build = |version: &str| version.split_once('+').map(|(_, local)| local.to_owned());
        installed.get(&self.name).is_some_and(|package| {
            self.version.as_ref().is_none_or(|locked| build(locked) == build(&package.version))
        })
    }
}

impl fmt::Display for LockChange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { package, versions: [old, new] } = self;
        match (old.as_str(), new.as_str()) {
            _ if old == new => write!(f, "{package} {old} from another source"),
            ("", _) => write!(f, "{package} {new} added"),
            (_, "") => write!(f, "{package} {old} removed"),
            _ => write!(f, "{package} {old} to {new}"),
        }
    }
}

pub(super) fn changes_between(old: &str, new: &str) -> Result<Vec<LockChange>, String> {
    let mut builds = BTreeMap::<_, [Vec<_>; 2]>::new();
    for (side, text) in [old, new].into_iter().enumerate() {
        for Lists { name, version, source, .. } in parse_toml::<UvLock>(text)?.package {
            builds.entry(name).or_default()[side].push((version, source));
        }
    }
    let changed = builds.into_iter().filter(|(_, [old, new])| old != new);
    let versions = |builds: Vec<(String, _)>| builds.iter().map(|it| &it.0).join(" and ");
    Ok(changed.map(|(package, it)| LockChange { package, versions: it.map(versions) }).collect())
}

/// The lock with [`NO_HASH`] for each file that has none, or `None` if all have one.
///
/// To export a lock, newer releases of uv download every such file, for every platform.
pub(super) fn with_placeholder_hashes(text: &str) -> Option<String> {
    let mut lock: toml::Table = text.parse().ok()?;
    let mut is_changed = false;
    for package in
        lock.get_mut("package")?.as_array_mut()?.iter_mut().filter_map(Value::as_table_mut)
    {
        let files = package.iter_mut().flat_map(|(key, value)| match (key.as_str(), value) {
            ("wheels", Value::Array(wheels)) => wheels.as_mut_slice(),
            ("sdist", sdist) => std::slice::from_mut(sdist),
            _ => &mut [],
        });
        for file in files.filter_map(Value::as_table_mut).filter(|it| !it.contains_key("hash")) {
            file.insert("hash".into(), format!("sha256:{NO_HASH}").into());
            is_changed = true;
        }
    }
    is_changed.then(|| lock.to_string())
}
