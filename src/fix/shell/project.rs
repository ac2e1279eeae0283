//! Decides which requirements of a uv project to add or replace.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use crate::packaging::uv::DependencyList;
use crate::packaging::{DependencyType, InstallSelection, Pin, Pins, Repository, Workspace};
use crate::python::inspect::requirement_name;
use crate::python::requirements::Markers;
use crate::python::{Environment, Packages};

#[derive(Debug, Clone)]
pub struct Project {
    pub workspace: Arc<Workspace>,
    /// The extras, groups and members that are installed, or would be.
    pub selection: InstallSelection,
    /// The pins that affect `selection` on this platform.
    pub pins: Pins,
    /// Maps a package name to the only index that it may come from.
    pub index_pins: BTreeMap<String, Repository>,
    pub stage: Stage,
    /// The editable installs other than workspace members, which a sync must not replace.
    pub(super) editable: Vec<String>,
    /// A marker for new requirements, if their releases do not suit every supported Python.
    pub new_marker: Option<String>,
    /// Maps each installed package to the pin that requires it, directly or transitively.
    origins: BTreeMap<String, Pin>,
}

/// Whether a project is locked and installed, which decides the commands that a change needs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stage {
    Declared,
    Locked,
    /// The project is installed in the environment at this prefix.
    Installed(PathBuf),
}

/// A requirement to write to a list, and the pin that it replaces.
pub(super) struct NewLine<'a> {
    pub text: String,
    pub replaces: Option<&'a Pin>,
}

impl Project {
    pub(super) fn new(
        workspace: &Arc<Workspace>,
        selection: &InstallSelection,
        stage: Stage,
        environment: &Environment,
        markers: &Markers,
    ) -> Self {
        let packages = &environment.packages;
        let editable = packages.iter().filter(|it| it.is_editable()).map(|it| it.name.clone());
        let mut project = Self {
            editable: editable.filter(|name| !workspace.member_names().contains(name)).collect(),
            pins: workspace.pins_for(selection).applicable(markers),
            index_pins: workspace.index_pins(markers, selection),
            workspace: Arc::clone(workspace),
            selection: selection.clone(),
            stage,
            new_marker: None,
            origins: BTreeMap::new(),
        };
        project.origins = project.find_origins(packages);
        project
    }

    /// Returns the lines that make the project install `requirement`. Each conflicting pin is
    /// replaced, keeping its marker. At least one line goes to a list that is installed.
    pub(super) fn lines_for(&self, requirement: &str) -> Vec<(DependencyList, NewLine<'_>)> {
        let name = requirement_name(requirement);
        // The local version is dropped, since a pinned index picks the build for each platform.
        let is_from_pinned_index =
            self.index_pins.contains_key(&name) && !requirement.contains('@');
        let public = requirement.split_once('+').filter(|_| is_from_pinned_index);
        let text = public.map_or(requirement, |(public, _)| public);
        let pins = self.pins.for_package(requirement).collect_vec();
        let mut replaced = pins.clone();
        replaced.retain(|pin| !pin.allows_pinned_version(requirement));
        if !replaced.iter().any(|pin| self.is_installed(pin)) {
            replaced.extend(pins.iter().copied().find(|pin| self.is_installed(pin)));
        }
        let with_marker = |text: &str, marker: Option<&str>| {
            let marker = marker.or(self.new_marker.as_deref());
            marker.map_or_else(|| text.to_owned(), |marker| format!("{text} ;{marker}"))
        };
        let mut lines = Vec::new();
        for pin in &replaced {
            // A line for one Python version is added beside the existing line for the others.
            let replaces =
                Some(*pin).filter(|pin| pin.marker().is_some() || self.new_marker.is_none());
            let text = with_marker(&pin.add_extras_to(text), pin.marker());
            lines.push((self.list_of(pin), NewLine { text, replaces }));
        }
        if !replaced.iter().any(|pin| self.is_installed(pin)) {
            let origin = self.origins.get(&name);
            let list = origin.map_or_else(|| self.main_list(), |pin| self.list_of(pin));
            lines.push((list, NewLine { text: with_marker(text, None), replaces: None }));
        }
        lines
    }

    pub(super) fn list_of(&self, pin: &Pin) -> DependencyList {
        self.list(pin.location.path.as_ref(), pin.section.clone())
    }

    fn main_list(&self) -> DependencyList {
        let project = self.workspace.selected(&self.selection).find(|it| it.name.is_some());
        self.list(&project.unwrap_or(&self.workspace.members[0]).path, DependencyType::Main)
    }

    fn list(&self, path: &Path, section: DependencyType) -> DependencyList {
        let member = self.workspace.members.iter().skip(1).find(|it| it.path == path);
        let member = member.and_then(|it| it.name.clone());
        DependencyList { path: path.to_owned(), member, section }
    }

    fn is_installed(&self, pin: &Pin) -> bool {
        let mut members = self.workspace.selected(&self.selection);
        self.selection.includes(&pin.section) && members.any(|it| it.path == *pin.location.path)
    }

    fn find_origins(&self, packages: &Packages) -> BTreeMap<String, Pin> {
        let mut origins = BTreeMap::new();
        let installed = self.pins.iter().filter(|pin| self.is_installed(pin));
        for pin in installed.sorted_by_key(|it| &it.section) {
            let mut pending = Vec::from_iter(packages.get(&pin.name));
            while let Some(package) = pending.pop() {
                if !origins.contains_key(&package.name) {
                    origins.insert(package.name.clone(), pin.clone());
                    let required =
                        package.required_names.iter().filter(|it| package.always_requires(it));
                    pending.extend(required.filter_map(|name| packages.get(name)));
                }
            }
        }
        origins
    }
}
