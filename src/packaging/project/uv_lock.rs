//! Reads the few facts that are needed from `uv.lock` itself. `uv export` does the rest.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use serde::Deserialize;
use toml::Value;

use super::workspace::parse_toml;
use crate::error::{Error, Result};
use crate::packaging::pylock::NO_HASH;
use crate::packaging::{DependencyType, InstallSelection, LockFile};
use crate::python::Packages;
use crate::python::requirements::Markers;

#[derive(Deserialize)]
struct UvLock {
    #[serde(default)]
    package: Vec<UvLockPackage>,
    /// The dependency groups of a workspace root that is not a project.
    #[serde(default)]
    manifest: UvLockPackage,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct UvLockPackage {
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
    /// The version, which is present only if the lock has several builds of the package.
    version: Option<String>,
    marker: Option<String>,
}

/// A package that differs between two locks.
#[derive(Debug)]
pub struct LockChange {
    pub package: String,
    /// The package's versions in the old and the new lock. Each lock may have none or several.
    versions: [String; 2],
}

impl LockFile {
    /// Infers the members, extras and groups that an environment was synced with. uv does not
    /// record them, so an extra or group counts as selected if all of its packages are installed.
    pub fn infer_selection(
        &self,
        installed: &Packages,
        markers: &Markers,
    ) -> Result<InstallSelection> {
        let Some(workspace) = &self.workspace else { return Ok(InstallSelection::default()) };
        let invalid = |why| Error::invalid(&self.path, why);
        let lock: UvLock = parse_toml(self.text()).map_err(invalid)?;
        let is_member = |name: &String| workspace.member_names().contains(name);
        let all = lock.package.iter().filter(|it| is_member(&it.name)).collect_vec();
        let is_synced = |member: &&UvLockPackage| {
            let mut needed =
                member.applicable(&DependencyType::Main, &member.dependencies, markers);
            workspace.named_member.as_ref() == Some(&member.name)
                || needed.all(|it| is_member(&it.name) || it.is_installed(installed))
        };
        let mut members = all.iter().copied().filter(is_synced).collect_vec();
        let mut selection = InstallSelection::default();
        if members.is_empty() || members.len() == all.len() {
            members = all.into_iter().chain([&lock.manifest]).collect();
        } else {
            selection.members = members.iter().map(|member| member.name.clone()).collect();
        }

        let lists = members.iter().flat_map(|member| member.extras_and_groups(markers));
        let conflicts = workspace.conflicts();
        for (section, lists) in lists.into_group_map().into_iter().sorted_by(|a, b| a.0.cmp(&b.0)) {
            let needed = lists.concat();
            let mut conflicting = conflicts.iter().filter(|set| set.contains(&section)).flatten();
            if !needed.is_empty()
                && needed.iter().all(|it| it.is_installed(installed))
                && !conflicting.any(|other| selection.includes(other))
            {
                selection.add(&section);
            }
        }
        Ok(selection)
    }
}

impl UvLockPackage {
    fn extras_and_groups(&self, markers: &Markers) -> Vec<(DependencyType, Vec<&Dependency>)> {
        let extras = self
            .optional_dependencies
            .iter()
            .map(|(name, it)| (DependencyType::Extra(name.clone()), it));
        let groups = self
            .dev_dependencies
            .iter()
            .map(|(name, it)| (DependencyType::Group(name.clone()), it));
        let applicable = |(section, list): (DependencyType, _)| {
            let needed = self.applicable(&section, Vec::as_slice(list), markers).collect();
            (section, needed)
        };
        extras.chain(groups).map(applicable).collect()
    }

    fn applicable<'a>(
        &self,
        section: &DependencyType,
        list: &'a [Dependency],
        markers: &Markers,
    ) -> impl Iterator<Item = &'a Dependency> {
        // uv's markers name a conflicting extra or group as `KIND-LENGTH-PACKAGE-NAME`.
        let package = format!("{}-{}", self.name.len(), self.name);
        let extra = match section {
            DependencyType::Extra(name) => format!("extra-{package}-{name}").parse().ok(),
            DependencyType::Group(name) => format!("group-{package}-{name}").parse().ok(),
            DependencyType::Main | DependencyType::Constraints => None,
        };
        let holds =
            move |marker: &str| markers.evaluate_with(marker, extra.as_slice()) == Some(true);
        list.iter().filter(move |it| it.marker.as_deref().is_none_or(&holds))
    }
}

impl Dependency {
    /// Returns whether this build is installed. Extras such as `cpu` and `cu128` list the same
    /// packages, and differ only in the local version.
    fn is_installed(&self, installed: &Packages) -> bool {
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

pub fn changes_between(old: &str, new: &str) -> Result<Vec<LockChange>, String> {
    let mut builds = BTreeMap::<_, [Vec<_>; 2]>::new();
    for (side, text) in [old, new].into_iter().enumerate() {
        for UvLockPackage { name, version, source, .. } in parse_toml::<UvLock>(text)?.package {
            builds.entry(name).or_default()[side].push((version, source));
        }
    }
    let changed = builds.into_iter().filter(|(_, [old, new])| old != new);
    let versions = |builds: Vec<(String, _)>| builds.iter().map(|it| &it.0).join(" and ");
    Ok(changed.map(|(package, it)| LockChange { package, versions: it.map(versions) }).collect())
}

/// Returns the lock with [`NO_HASH`] for each file that has no hash, or `None` if all have one.
/// Otherwise newer uv releases download every such file, for every platform, to export the lock.
pub fn with_placeholder_hashes(text: &str) -> Option<String> {
    let mut lock: toml::Table = text.parse().ok()?;
    let mut is_changed = false;
    let packages = lock.get_mut("package")?.as_array_mut()?;
    for package in packages.iter_mut().filter_map(Value::as_table_mut) {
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
