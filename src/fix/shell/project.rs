//! A uv project, as far as changing its requirements has to know it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use crate::packaging::{Pin, Pins, Repository, Section, Selection, Workspace};
use crate::python::Packages;
use crate::python::inspect::name_in;
use crate::python::requirements::Markers;

#[derive(Debug, Clone)]
pub struct Project {
    pub workspace: Arc<Workspace>,
    /// The parts of it that are installed, or would be.
    pub selection: Selection,
    /// The lines that bear on those parts, on this platform.
    pub pins: Pins,
    /// The only index from which a package may come, by the package's name.
    pub tied: BTreeMap<String, Repository>,
    pub stage: Stage,
    /// The editable installs, other than its members, which a sync must not replace.
    pub(super) editable: Vec<String>,
    /// A marker for new lines, where their releases do not suit each Python that it supports.
    pub only_where: Option<String>,
    /// The line that brought each package, directly or not.
    homes: BTreeMap<String, Pin>,
}

/// How far a project has got, and so how far a change to it has to go.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stage {
    Declared,
    Locked,
    /// With the prefix of its environment.
    Installed(PathBuf),
}

/// One list of requirements, in the `pyproject.toml` of one member.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ListName {
    pub path: PathBuf,
    /// `None` for the root.
    pub member: Option<String>,
    pub section: Section,
}

/// A line that a list gets, with the one that it replaces.
pub(super) struct NewLine<'a> {
    pub text: String,
    pub replaces: Option<&'a Pin>,
}

impl Project {
    pub(super) fn new(
        workspace: Arc<Workspace>,
        selection: Selection,
        stage: Stage,
        packages: &Packages,
        markers: &Markers,
    ) -> Self {
        let editable = packages.iter().filter(|it| it.is_editable()).map(|it| it.name.clone());
        let mut project = Self {
            editable: editable.filter(|name| !workspace.member_names().contains(name)).collect(),
            pins: workspace.pins_for(&selection).applying(markers),
            tied: workspace.tied_indexes(markers, &selection),
            workspace,
            selection,
            stage,
            only_where: None,
            homes: BTreeMap::new(),
        };
        project.homes = project.find_homes(packages);
        project
    }

    /// The lines that make it install `requirement`. Each line that rules that out is replaced, under
    /// its own marker. One of the installed lists gets it in any case.
    pub(super) fn lines_for(&self, requirement: &str) -> Vec<(ListName, NewLine<'_>)> {
        let name = name_in(requirement);
        // The index decides the build, and has others for other platforms.
        let text = match requirement.split_once('+') {
            Some((public, _)) if self.tied.contains_key(&name) && !requirement.contains('@') => {
                public
            }
            _ => requirement,
        };
        let pins = self.pins.for_package(requirement).collect_vec();
        let mut replaced =
            pins.iter().copied().filter(|pin| !pin.admits(requirement)).collect_vec();
        if !replaced.iter().any(|pin| self.is_installed(pin)) {
            replaced.extend(pins.iter().copied().find(|pin| self.is_installed(pin)));
        }
        let under = |text: String, marker: Option<&str>| match marker.or(self.only_where.as_deref())
        {
            Some(marker) => format!("{text} ;{marker}"),
            None => text,
        };
        let mut lines = Vec::new();
        for pin in &replaced {
            // A line for one Python alone stands beside the line for the others.
            let replaces =
                Some(*pin).filter(|pin| pin.marker().is_some() || self.only_where.is_none());
            let text = under(pin.with_own_extras(text), pin.marker());
            lines.push((self.list_of(pin), NewLine { text, replaces }));
        }
        if !replaced.iter().any(|pin| self.is_installed(pin)) {
            let list =
                self.homes.get(&name).map_or_else(|| self.main_list(), |pin| self.list_of(pin));
            lines.push((list, NewLine { text: under(text.to_owned(), None), replaces: None }));
        }
        lines
    }

    pub(super) fn list_of(&self, pin: &Pin) -> ListName {
        self.list(pin.location.path.as_ref(), pin.section.clone())
    }

    fn main_list(&self) -> ListName {
        let project = self.workspace.selected(&self.selection).find(|it| it.name.is_some());
        self.list(&project.unwrap_or(&self.workspace.members[0]).path, Section::Main)
    }

    fn list(&self, path: &Path, section: Section) -> ListName {
        let member = self.workspace.members.iter().skip(1).find(|it| it.path == path);
        ListName { path: path.to_owned(), member: member.and_then(|it| it.name.clone()), section }
    }

    fn is_installed(&self, pin: &Pin) -> bool {
        let mut members = self.workspace.selected(&self.selection);
        self.selection.includes(&pin.section) && members.any(|it| it.path == *pin.location.path)
    }

    fn find_homes(&self, packages: &Packages) -> BTreeMap<String, Pin> {
        let mut homes = BTreeMap::new();
        for pin in
            self.pins.iter().filter(|pin| self.is_installed(pin)).sorted_by_key(|it| &it.section)
        {
            let mut pending = Vec::from_iter(packages.get(&pin.name));
            while let Some(package) = pending.pop() {
                if !homes.contains_key(&package.name) {
                    homes.insert(package.name.clone(), pin.clone());
                    let required =
                        package.required_names.iter().filter(|it| package.always_requires(it));
                    pending.extend(required.filter_map(|name| packages.get(name)));
                }
            }
        }
        homes
    }
}
