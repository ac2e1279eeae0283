//! A project, with the other members of its uv workspace.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use pep440_rs::VersionSpecifiers;
use toml::Value;

use super::pins::{Pin, Pins, Section};
use super::repository::{Repository, RepositoryKind};
use super::selection::Selection;
use crate::error::{AtPath, Error, Result};
use crate::packaging::summaries::Place;
use crate::python::inspect::normalise;
use crate::python::requirements::Markers;
use crate::source::{Source, paths};
use crate::text::line_at;

pub(super) const PYPROJECT: &str = "pyproject.toml";

/// A project that is in no workspace is a workspace of one.
#[derive(Debug)]
pub struct Workspace {
    /// The root comes first, whether or not it is a project itself.
    pub members: Vec<Member>,
    /// The name of the member that the user pointed at, unless that is the root.
    pub named_member: Option<String>,
}

/// One `pyproject.toml`. Its `Debug` leaves out the text, which may hold credentials.
pub struct Member {
    pub path: PathBuf,
    /// `None` if it has no `[project]`.
    pub name: Option<String>,
    pub pins: Pins,
    pub bytes: Vec<u8>,
    document: Value,
}

impl Workspace {
    /// The workspace of the project in `folder`, found as uv finds it.
    pub fn around(source: &Source, folder: &Path) -> Result<Self> {
        let own = Member::read(source, folder)?;
        let (root, named_member) = match root_above(source, folder, &own) {
            Some(root) => (root, own.name),
            None => (own, None),
        };
        let others = root.member_folders(source);
        let others = others.iter().map(|folder| Member::read(source, folder));
        Ok(Self { members: [Ok(root)].into_iter().chain(others).try_collect()?, named_member })
    }

    pub fn root(&self) -> &Path {
        self.members[0].folder()
    }

    /// Whether it has members besides its root.
    pub fn has_members(&self) -> bool {
        self.members.len() > 1
    }

    pub fn has_groups(&self) -> bool {
        self.members.iter().any(|member| member.groups().next().is_some())
    }

    /// Those that any member defines.
    pub fn indexes(&self) -> impl Iterator<Item = Repository> {
        self.members.iter().flat_map(Member::indexes)
    }

    /// The folders and pages of wheels that its root names.
    pub fn find_links(&self) -> Vec<Place> {
        let root = &self.members[0];
        let entries = root.uv_setting("find-links").and_then(Value::as_array).into_iter().flatten();
        entries.filter_map(|it| Place::parse(it.as_str()?, root.folder()).ok()).collect()
    }

    pub fn member_names(&self) -> impl Iterator<Item = &String> {
        self.members.iter().filter_map(|member| member.name.as_ref())
    }

    /// Whether it has settings that only uv's project commands read.
    pub(super) fn is_for_uv(&self) -> bool {
        let keys = ["workspace", "sources", "conflicts", "default-groups", "dev-dependencies"];
        self.members.iter().any(|member| keys.iter().any(|key| member.uv_setting(key).is_some()))
    }

    /// Those that `selection` installs.
    pub fn selected<'a>(&'a self, selection: &'a Selection) -> impl Iterator<Item = &'a Member> {
        self.members.iter().filter(|member| {
            selection.members.is_empty()
                || member.name.as_ref().is_some_and(|name| selection.members.contains(name))
        })
    }

    /// `asked`, with what `uv sync` installs unasked: the member in whose folder it runs, and the
    /// default groups. In the root that is every member, since they share one lock.
    pub(super) fn with_defaults(&self, asked: &Selection) -> Selection {
        let mut selection =
            Selection { members: Vec::from_iter(self.named_member.clone()), ..asked.clone() };
        let members = self.selected(&selection).collect_vec();
        let is_default = |group: &str| match members[0].uv_setting("default-groups") {
            Some(Value::Array(names)) => {
                names.iter().filter_map(Value::as_str).any(|it| normalise(it) == normalise(group))
            }
            Some(_all) => true,
            None => group == "dev",
        };
        let groups = members.iter().flat_map(|member| member.groups());
        for group in groups.filter(|group| is_default(group)).map(str::to_owned).collect_vec() {
            selection.add(&Section::Group(group));
        }
        selection
    }

    /// The sets of lists of which only one may be installed at a time.
    pub(super) fn conflicts(&self) -> Vec<Vec<Section>> {
        let section = |item: &Value| {
            let name = |key| Some(item.get(key)?.as_str()?.to_owned());
            name("extra").map(Section::Extra).or(name("group").map(Section::Group))
        };
        let sets = self.members.iter().flat_map(|member| items(member.uv_setting("conflicts")));
        sets.map(|set| items(Some(set)).iter().filter_map(section).collect()).collect()
    }

    /// The lines that bear on the versions that `selection` installs. uv locks one version for all
    /// lists, apart from those that are declared to conflict.
    pub fn pins_for(&self, selection: &Selection) -> Pins {
        let apart = self.conflicts().concat();
        let counts = |pin: &&Pin| selection.includes(&pin.section) || !apart.contains(&pin.section);
        self.members.iter().flat_map(|member| member.pins.iter()).filter(counts).cloned().collect()
    }

    /// The index to which `tool.uv.sources` ties each package. That may depend on an extra.
    pub fn tied_indexes(
        &self,
        markers: &Markers,
        selection: &Selection,
    ) -> BTreeMap<String, Repository> {
        let applies = |source: &&Value| {
            let text = |key| source.get(key).and_then(Value::as_str);
            text("marker").is_none_or(|marker| markers.holds(marker) != Some(false))
                && text("extra").is_none_or(|it| selection.includes(&Section::Extra(it.into())))
                && text("group").is_none_or(|it| selection.includes(&Section::Group(it.into())))
        };
        let root = &self.members[0];
        let mut tied = BTreeMap::new();
        // A member's sources come last, and so replace the root's.
        for member in [root].into_iter().chain(self.selected(selection)) {
            let sources = member.uv_setting("sources").and_then(Value::as_table);
            for (package, source) in sources.into_iter().flatten() {
                let choices = source.as_array().map_or(std::slice::from_ref(source), Vec::as_slice);
                let name = choices.iter().find(applies).and_then(|it| it.get("index"));
                let index = name.and_then(|name| member.index(name).or_else(|| root.index(name)));
                tied.extend(index.map(|index| (normalise(package), index)));
            }
        }
        tied
    }

    /// The versions that every member allows.
    pub(super) fn requires_python(&self) -> Option<VersionSpecifiers> {
        let of_member = |member: &Member| {
            member.at(&["project", "requires-python"])?.as_str()?.parse::<VersionSpecifiers>().ok()
        };
        let clauses = self.members.iter().filter_map(of_member).flatten().collect_vec();
        (!clauses.is_empty()).then(|| clauses.into_iter().collect())
    }

    /// Whether a member lists a package that is always installed.
    pub(super) fn has_dependencies(&self) -> bool {
        let has_any = |member: &Member| !items(member.at(&["project", "dependencies"])).is_empty();
        self.members.iter().any(has_any)
    }

    /// Whether only a build can tell what a member requires.
    pub(super) fn has_dynamic_dependencies(&self) -> bool {
        let keys = self.members.iter().flat_map(|member| items(member.at(&["project", "dynamic"])));
        keys.filter_map(Value::as_str).contains(&"dependencies")
    }
}

impl Member {
    fn read(source: &Source, folder: &Path) -> Result<Self> {
        let path = paths::without_leading_dot(&folder.join(PYPROJECT));
        let bytes = source.read(&path).at(&path)?;
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        let document: Value = parse_toml(&text).map_err(|reason| Error::invalid(&path, reason))?;
        let name =
            document.get("project").and_then(|it| Some(normalise(it.get("name")?.as_str()?)));
        Ok(Self { pins: Pins::of_project(&path, &text), path, name, document, bytes })
    }

    pub fn folder(&self) -> &Path {
        paths::folder_or_dot(&self.path)
    }

    fn at(&self, keys: &[&str]) -> Option<&Value> {
        keys.iter().try_fold(&self.document, |table, key| table.get(key))
    }

    fn uv_setting(&self, key: &str) -> Option<&Value> {
        self.at(&["tool", "uv", key])
    }

    fn groups(&self) -> impl Iterator<Item = &str> {
        let listed = self.at(&["dependency-groups"]).and_then(Value::as_table);
        let names = listed.into_iter().flat_map(|table| table.keys()).map(String::as_str);
        names.chain(self.uv_setting("dev-dependencies").map(|_| "dev"))
    }

    pub(super) fn has(&self, section: &Section) -> bool {
        let extras = self.at(&["project", "optional-dependencies"]).and_then(Value::as_table);
        let mut extras = extras.into_iter().flat_map(|table| table.keys());
        match section {
            Section::Extra(name) => extras.any(|own| normalise(own) == normalise(name)),
            Section::Group(name) => self.groups().any(|own| normalise(own) == normalise(name)),
            Section::Main | Section::Constraints => true,
        }
    }

    fn indexes(&self) -> impl Iterator<Item = Repository> {
        let entries = items(self.uv_setting("index")).iter();
        entries.filter_map(|entry| Repository::of_entry(entry, self.folder()).ok())
    }

    fn index(&self, name: &Value) -> Option<Repository> {
        let index = self.indexes().find(|index| index.name() == name.as_str())?;
        Some(Repository { kind: RepositoryKind::Index, ..index })
    }

    /// The folders of the workspace's other members, if it is the root of one.
    fn member_folders(&self, source: &Source) -> Vec<PathBuf> {
        let matching = |key| {
            let patterns = items(self.at(&["tool", "uv", "workspace", key])).iter();
            let folders =
                patterns.filter_map(Value::as_str).flat_map(|it| source.glob(self.folder(), it));
            folders.filter_map(|folder| Some((source.canonicalize(&folder).ok()?, folder)))
        };
        let mut excluded = matching("exclude").map(|(real, _)| real).collect_vec();
        excluded.extend(source.canonicalize(self.folder()));
        matching("members")
            .filter(|(real, _)| !excluded.contains(real) && source.is_file(real.join(PYPROJECT)))
            .unique_by(|(real, _)| real.clone())
            .map(|(_, folder)| folder)
            .collect()
    }
}

/// The root of the workspace of which `own` is a member. uv looks only at the nearest project above.
fn root_above(source: &Source, folder: &Path, own: &Member) -> Option<Member> {
    if own.uv_setting("workspace").is_some() {
        return None;
    }
    let real = source.canonicalize(folder).ok()?;
    let above = real.ancestors().skip(1).find(|it| source.is_file(it.join(PYPROJECT)))?;
    let root = Member::read(source, above).ok()?;
    let is_own = |folder: &PathBuf| source.canonicalize(folder).is_ok_and(|it| it == real);
    root.member_folders(source).iter().any(is_own).then_some(root)
}

/// The error names the line and does not quote it, since it may hold credentials.
pub(super) fn parse_toml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    toml::from_str(text).map_err(|error: toml::de::Error| {
        let line = error.span().map_or(1, |span| line_at(text, span.start));
        format!("line {line}: {}", error.message())
    })
}

/// Empty for anything but an array.
pub(super) fn items(value: Option<&Value>) -> &[Value] {
    value.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

impl std::fmt::Debug for Member {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Member").field("path", &self.path).finish_non_exhaustive()
    }
}
