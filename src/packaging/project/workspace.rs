//! Reads a project and the other members of its uv workspace.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use pep440_rs::VersionSpecifiers;
use toml::Value;

use crate::error::{AtPath, Error, Result};
use crate::packaging::summaries::UrlOrPath;
use crate::packaging::{DependencyType, InstallSelection, Pins, Repository, RepositoryKind};
use crate::python::inspect::normalise;
use crate::python::requirements::Markers;
use crate::source::{Source, paths};
use crate::text::line_number;

pub const PYPROJECT: &str = "pyproject.toml";

/// A uv workspace. A standalone project is a workspace with one member.
#[derive(Debug)]
pub struct Workspace {
    /// The members, starting with the root, which need not be a project itself.
    pub members: Vec<Member>,
    /// The name of the member that the user specified, unless that is the root.
    pub named_member: Option<String>,
}

/// One `pyproject.toml`. `Debug` omits the text, which may hold credentials.
pub struct Member {
    pub path: PathBuf,
    /// The project's name, or `None` if the file has no `[project]` table.
    pub name: Option<String>,
    pub pins: Pins,
    pub bytes: Vec<u8>,
    document: Value,
}

impl Workspace {
    /// Finds the workspace of the project in `folder`, as uv does.
    pub fn around(source: &Source, folder: &Path) -> Result<Self> {
        let project = Member::read(source, folder)?;
        let (root, named_member) = match find_root(source, folder, &project) {
            Some(root) => (root, project.name),
            None => (project, None),
        };
        let others = root.member_folders(source);
        let others = others.iter().map(|folder| Member::read(source, folder));
        Ok(Self { members: [Ok(root)].into_iter().chain(others).try_collect()?, named_member })
    }

    pub fn root(&self) -> &Path {
        self.members[0].folder()
    }

    /// Returns whether the workspace has members other than its root.
    pub fn has_members(&self) -> bool {
        self.members.len() > 1
    }

    pub fn has_groups(&self) -> bool {
        self.members.iter().any(|member| member.groups().next().is_some())
    }

    /// Returns the indexes that the members define.
    pub fn indexes(&self) -> impl Iterator<Item = Repository> {
        self.members.iter().flat_map(Member::indexes)
    }

    /// Returns the root's `find-links` locations.
    pub fn find_links(&self) -> Vec<UrlOrPath> {
        let root = &self.members[0];
        let entries = items(root.uv_setting("find-links")).iter();
        entries.filter_map(|it| UrlOrPath::parse(it.as_str()?, root.folder()).ok()).collect()
    }

    pub fn member_names(&self) -> impl Iterator<Item = &String> {
        self.members.iter().filter_map(|member| member.name.as_ref())
    }

    /// Returns whether any member has settings that only uv's project commands read.
    pub fn has_uv_project_settings(&self) -> bool {
        let keys = ["workspace", "sources", "conflicts", "default-groups", "dev-dependencies"];
        self.members.iter().any(|member| keys.iter().any(|key| member.uv_setting(key).is_some()))
    }

    /// Returns the members that `selection` installs.
    pub fn selected<'a>(
        &'a self,
        selection: &'a InstallSelection,
    ) -> impl Iterator<Item = &'a Member> {
        self.members.iter().filter(|member| {
            selection.members.is_empty()
                || member.name.as_ref().is_some_and(|name| selection.members.contains(name))
        })
    }

    /// Returns `requested` plus what `uv sync` installs by default: the default groups, and the
    /// member in whose folder it runs. In the root, every member is selected, as they share a lock.
    pub(super) fn with_defaults(&self, requested: &InstallSelection) -> InstallSelection {
        let mut selection = requested.clone();
        selection.members = Vec::from_iter(self.named_member.clone());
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
            selection.add(&DependencyType::Group(group));
        }
        selection
    }

    /// Returns the sets of mutually exclusive extras and groups, from `tool.uv.conflicts`.
    pub(super) fn conflicts(&self) -> Vec<Vec<DependencyType>> {
        let section = |item: &Value| {
            let name = |key| Some(item.get(key)?.as_str()?.to_owned());
            name("extra").map(DependencyType::Extra).or(name("group").map(DependencyType::Group))
        };
        let sets = self.members.iter().flat_map(|member| items(member.uv_setting("conflicts")));
        sets.map(|set| items(Some(set)).iter().filter_map(section).collect()).collect()
    }

    /// Returns the pins that affect the versions that `selection` installs. uv locks one version
    /// for all extras and groups, except those that are declared to conflict.
    pub fn pins_for(&self, selection: &InstallSelection) -> Pins {
        let conflicting = self.conflicts().concat();
        let pins = self.members.iter().flat_map(|member| member.pins.iter());
        let applies = |it: &DependencyType| selection.includes(it) || !conflicting.contains(it);
        pins.filter(|pin| applies(&pin.section)).cloned().collect()
    }

    /// Returns the index that `tool.uv.sources` pins each package to, which may depend on an extra.
    pub fn index_pins(
        &self,
        markers: &Markers,
        selection: &InstallSelection,
    ) -> BTreeMap<String, Repository> {
        let applies = |source: &&Value| {
            let text = |key| source.get(key).and_then(Value::as_str);
            text("marker").is_none_or(|marker| markers.evaluate(marker) != Some(false))
                && text("extra")
                    .is_none_or(|it| selection.includes(&DependencyType::Extra(it.into())))
                && text("group")
                    .is_none_or(|it| selection.includes(&DependencyType::Group(it.into())))
        };
        let root = &self.members[0];
        let mut pins = BTreeMap::new();
        // A member's sources come last, and so replace the root's.
        for member in [root].into_iter().chain(self.selected(selection)) {
            let sources = member.uv_setting("sources").and_then(Value::as_table);
            for (package, source) in sources.into_iter().flatten() {
                let choices = source.as_array().map_or(std::slice::from_ref(source), Vec::as_slice);
                let name = choices.iter().find(applies).and_then(|it| it.get("index"));
                let index = name.and_then(|name| member.index(name).or_else(|| root.index(name)));
                pins.extend(index.map(|index| (normalise(package), index)));
            }
        }
        pins
    }

    /// Returns the Python versions that every member allows.
    pub fn requires_python(&self) -> Option<VersionSpecifiers> {
        let parse_member = |member: &Member| {
            member.get(&["project", "requires-python"])?.as_str()?.parse::<VersionSpecifiers>().ok()
        };
        let clauses = self.members.iter().filter_map(parse_member).flatten().collect_vec();
        (!clauses.is_empty()).then(|| clauses.into_iter().collect())
    }

    /// Returns whether any member has a non-empty `project.dependencies`.
    pub(super) fn has_dependencies(&self) -> bool {
        let has_any = |member: &Member| !items(member.get(&["project", "dependencies"])).is_empty();
        self.members.iter().any(has_any)
    }

    /// Returns whether any member lists `dependencies` under `project.dynamic`.
    pub(super) fn has_dynamic_dependencies(&self) -> bool {
        let keys =
            self.members.iter().flat_map(|member| items(member.get(&["project", "dynamic"])));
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
        Ok(Self { pins: Pins::from_pyproject(&path, &text), path, name, document, bytes })
    }

    pub fn folder(&self) -> &Path {
        paths::parent_or_dot(&self.path)
    }

    fn get(&self, keys: &[&str]) -> Option<&Value> {
        keys.iter().try_fold(&self.document, |table, key| table.get(key))
    }

    fn uv_setting(&self, key: &str) -> Option<&Value> {
        self.get(&["tool", "uv", key])
    }

    fn groups(&self) -> impl Iterator<Item = &str> {
        let listed = self.get(&["dependency-groups"]).and_then(Value::as_table);
        let names = listed.into_iter().flat_map(|table| table.keys()).map(String::as_str);
        names.chain(self.uv_setting("dev-dependencies").map(|_| "dev"))
    }

    pub fn has(&self, section: &DependencyType) -> bool {
        let extras = self.get(&["project", "optional-dependencies"]).and_then(Value::as_table);
        let mut extras = extras.into_iter().flat_map(|table| table.keys());
        match section {
            DependencyType::Extra(name) => extras.any(|it| normalise(it) == normalise(name)),
            DependencyType::Group(name) => self.groups().any(|it| normalise(it) == normalise(name)),
            DependencyType::Main | DependencyType::Constraints => true,
        }
    }

    fn indexes(&self) -> impl Iterator<Item = Repository> {
        let entries = items(self.uv_setting("index")).iter();
        entries.filter_map(|entry| Repository::from_toml(entry, self.folder()).ok())
    }

    fn index(&self, name: &Value) -> Option<Repository> {
        let index = self.indexes().find(|index| index.name() == name.as_str())?;
        Some(Repository { kind: RepositoryKind::Index, ..index })
    }

    /// Returns the folders of the other members, if this member is the root of a workspace.
    fn member_folders(&self, source: &Source) -> Vec<PathBuf> {
        let matching = |key| {
            let patterns = items(self.get(&["tool", "uv", "workspace", key])).iter();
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

/// Finds the workspace root of `project`. Like uv, it checks only the nearest project above.
fn find_root(source: &Source, folder: &Path, project: &Member) -> Option<Member> {
    if project.uv_setting("workspace").is_some() {
        return None;
    }
    let real = source.canonicalize(folder).ok()?;
    let above = real.ancestors().skip(1).find(|it| source.is_file(it.join(PYPROJECT)))?;
    let root = Member::read(source, above).ok()?;
    let is_project = |folder: &PathBuf| source.canonicalize(folder).is_ok_and(|it| it == real);
    root.member_folders(source).iter().any(is_project).then_some(root)
}

/// Parses TOML. The error gives the line's number and not its text, which may hold credentials.
pub fn parse_toml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    toml::from_str(text).map_err(|error: toml::de::Error| {
        let line = error.span().map_or(1, |span| line_number(text, span.start));
        format!("line {line}: {}", error.message())
    })
}

/// Returns the items of a TOML array, or nothing for any other value.
pub fn items(value: Option<&Value>) -> &[Value] {
    value.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

impl std::fmt::Debug for Member {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Member").field("path", &self.path).finish_non_exhaustive()
    }
}
