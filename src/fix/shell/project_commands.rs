//! Changes a uv project's own requirements, and then its lock and its environment.

use std::path::Path;

use itertools::Itertools;

use super::action::{Action, Tool};
use super::context::Shell;
use super::project::{ListName, NewLine, Project, Stage};
use crate::packaging::summaries::Place;
use crate::packaging::{
    ChangeKind, FileChange, Indexes, Install, Pin, Repository, RepositoryKind, Section, uv,
};
use crate::text::quote;

impl Project {
    pub(super) fn install(&self, install: &Install, shell: &Shell) -> Vec<Action> {
        let Install { packages, along, index_url, reinstall, from_source, .. } = install;
        let mut indexes = shell.indexes.clone();
        let own =
            index_url.clone().map(|url| Repository::new(RepositoryKind::Index, Place::Url(url)));
        indexes.index.splice(..0, own);

        let is_in_the_way =
            |line: &&String| self.pins.for_package(line).any(|pin| !pin.admits(line));
        let declared = packages.iter().filter(|_| !reinstall || *from_source);
        let lines =
            declared.chain(along.iter().filter(is_in_the_way)).flat_map(|it| self.lines_for(it));
        let lists = lines.into_group_map().into_iter().sorted_by(|a, b| a.0.cmp(&b.0));
        // One `uv add` is enough to give the project its new indexes.
        let mut new_indexes = self.new_indexes(&indexes);
        let mut actions = lists
            .map(|(list, lines)| self.add(&list, &lines, std::mem::take(&mut new_indexes), shell))
            .collect_vec();
        if !actions.is_empty() && self.can_keep_links() {
            actions.extend(self.add_links(&indexes));
        }

        let selection = uv::SyncSelection {
            parts: &self.selection,
            has_members: self.workspace.has_members(),
            has_groups: self.workspace.has_groups(),
            left_alone: &self.editable,
        };
        let sync =
            |prefix: Option<&Path>| self.for_uv(shell).sync(prefix, &selection, install, &indexes);
        actions.extend(match &self.stage {
            // An image's own variables already say where the environment is.
            Stage::Installed(_) if shell.in_image => Some(Action::Run(Tool::UvSync, sync(None))),
            Stage::Installed(prefix) => Some(Action::Run(Tool::UvSync, sync(Some(prefix)))),
            _ if *reinstall => Some(Action::Manual(sync(None).to_string())),
            Stage::Locked => {
                Some(Action::Run(Tool::UvLock, self.for_uv(shell).lock(along, &indexes)))
            }
            Stage::Declared => None,
        });
        actions
    }

    /// `uv remove` takes only what the project lists. The rest came with those, or by hand.
    pub(super) fn uninstall(&self, names: &[String], shell: &Shell) -> Vec<Action> {
        let pins = names.iter().flat_map(|name| self.pins.for_package(name));
        let lists = pins.into_group_map_by(|pin| self.list_of(pin)).into_iter();
        let remove = |(list, pins): (ListName, Vec<&Pin>)| {
            let names = pins.iter().map(|pin| pin.name.clone()).unique().collect_vec();
            let command = self.for_uv(shell).remove(list.for_uv(), &names).to_string();
            if pins.iter().any(|pin| pin.names_a_place()) {
                return Action::Manual(command);
            }
            let changes = pins.iter().map(|pin| list.change(Some(&pin.requirement), None));
            Action::Edit { command, changes: changes.collect() }
        };
        let mut actions = lists.sorted_by(|a, b| a.0.cmp(&b.0)).map(remove).collect_vec();
        if !actions.is_empty() && self.stage != Stage::Declared {
            let lock = self.for_uv(shell).lock(&[], &shell.indexes);
            actions.push(Action::Run(Tool::UvLock, lock));
        }
        if let Stage::Installed(_) = self.stage {
            actions.push(Action::Run(Tool::UvUninstall, uv::pip_uninstall(shell.python(), names)));
        }
        actions
    }

    fn add(
        &self,
        list: &ListName,
        lines: &[NewLine],
        indexes: Vec<Place>,
        shell: &Shell,
    ) -> Action {
        let texts = lines.iter().map(|line| line.text.clone()).unique().collect_vec();
        if lines.iter().filter_map(|line| line.replaces).any(|pin| pin.names_a_place()) {
            let texts = texts.iter().map(quote).join(" ");
            return Action::Manual(format!("# in {}, require {texts}", quote(&list.path)));
        }
        let command = self.for_uv(shell).add(list.for_uv(), &texts, &indexes).to_string();
        let requirements = lines
            .iter()
            .map(|line| list.change(line.replaces.map(|pin| &pin.requirement), Some(&line.text)));
        // uv takes the indexes for a whole workspace from its root.
        let root = &self.workspace.members[0].path;
        let indexes = indexes.iter().rev().filter_map(Place::to_url);
        let indexes = indexes.map(|url| FileChange {
            path: root.clone(),
            kind: ChangeKind::AddIndex(url.to_string()),
        });
        Action::Edit { command, changes: requirements.chain(indexes).collect() }
    }

    /// Beside a `uv.toml`, uv takes no notice of `find-links` in a `pyproject.toml`.
    pub fn can_keep_links(&self) -> bool {
        !self.workspace.root().join("uv.toml").exists()
    }

    /// Without them, the next `uv sync` would not find the new releases. No command of uv's adds one.
    fn add_links(&self, indexes: &Indexes) -> Vec<Action> {
        let root = &self.workspace.members[0].path;
        let known = self.workspace.find_links();
        let places = indexes.find_links.iter().map(|it| &it.place);
        let add = |place: &Place| {
            let place = place.as_written_in(root);
            let command = format!(
                "# in {}, add {} to find-links under [tool.uv]",
                quote(root),
                quote(&place)
            );
            let change = FileChange { path: root.clone(), kind: ChangeKind::AddLinks(place) };
            Action::Edit { command, changes: vec![change] }
        };
        places.filter(|place| !known.iter().any(|it| it.is_same_as(place))).map(add).collect()
    }

    /// Those that the project does not have yet. It is shared, so it gets no credentials.
    fn new_indexes(&self, indexes: &Indexes) -> Vec<Place> {
        let is_new =
            |place: &&Place| !self.workspace.indexes().any(|it| it.place.is_same_as(place));
        let places = indexes.index.iter().map(|index| &index.place).filter(is_new);
        let without_secrets = |place: &Place| match place {
            Place::Url(url) => Place::Url(url.redacted()),
            path => path.clone(),
        };
        places.map(without_secrets).collect()
    }

    fn for_uv<'a>(&'a self, shell: &'a Shell) -> uv::Project<'a> {
        let python = matches!(self.stage, Stage::Installed(_)).then(|| shell.python());
        uv::Project { root: self.workspace.root(), python }
    }
}

impl ListName {
    fn for_uv(&self) -> (Option<&str>, &Section) {
        (self.member.as_deref(), &self.section)
    }

    fn change(&self, old: Option<&String>, new: Option<&String>) -> FileChange {
        let (section, old, new) = (self.section.clone(), old.cloned(), new.cloned());
        FileChange { path: self.path.clone(), kind: ChangeKind::Requirement { section, old, new } }
    }
}
