//! A file that says what to install.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use pep440_rs::VersionSpecifiers;

use super::pins::{self, Pin, Pins, Section};
use super::pylock::admits;
use super::selection::Selection;
use super::target::PythonName;
use super::workspace::Workspace;
use crate::error::{AtPath, Result};
use crate::python::Packages;
use crate::python::requirements::Markers;
use crate::source::{Source, paths};
use crate::version::Version;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LockKind {
    Pylock,
    UvLock,
    Project,
    Requirements,
}

#[derive(Debug)]
pub struct LockFile {
    pub path: PathBuf,
    pub kind: LockKind,
    /// Its own lines, at which findings point.
    pub pins: Pins,
    /// Present for a `uv.lock` and for a `pyproject.toml`.
    pub workspace: Option<Arc<Workspace>>,
    /// The other files in its folder that say what to install.
    pub other_files: Vec<PathBuf>,
    /// It comes first, and then the files that it names with `-r` and `-c`.
    pub(super) parts: Vec<Part>,
}

/// One file as it was read. Its `Debug` leaves out the contents, which may hold credentials.
pub(super) struct Part {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub text: String,
    pub section: Section,
}

impl LockFile {
    pub(super) fn read(
        source: &Source,
        path: &Path,
        kind: LockKind,
        workspace: Option<Workspace>,
    ) -> Result<Self> {
        let mut parts = vec![Part::read(source, path, Section::Main)?];
        let pins = match (kind, &workspace) {
            (LockKind::Requirements, _) => {
                add_includes(source, &mut parts);
                Pins::of_requirements(parts.iter().map(|it| (&*it.path, &*it.text, &it.section)))
            }
            (LockKind::Project, Some(workspace)) => {
                workspace.members.iter().flat_map(|it| it.pins.iter().cloned()).collect()
            }
            _ => Pins::of_lock(path, &parts[0].text),
        };
        let workspace = workspace.map(Arc::new);
        Ok(Self { path: path.to_owned(), kind, pins, workspace, other_files: Vec::new(), parts })
    }

    pub fn text(&self) -> &str {
        &self.parts[0].text
    }

    /// The folder of the file, or of its workspace.
    pub fn folder(&self) -> &Path {
        self.workspace.as_deref().map_or(paths::folder_or_dot(&self.path), Workspace::root)
    }

    /// Every file that was read for it, with the contents that it had.
    pub fn contents(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        let members = self.workspace.iter().flat_map(|workspace| &workspace.members);
        let parts = self.parts.iter().map(|it| (it.path.as_path(), &it.bytes[..]));
        parts.chain(members.map(|it| (it.path.as_path(), &it.bytes[..]))).unique_by(|it| it.0)
    }

    /// The line of a requirements file that has `pin`, without its comment.
    pub fn code_of(&self, pin: &Pin) -> &str {
        let line = self.part_with(pin).and_then(|it| it.text.lines().nth(pin.location.line? - 1));
        let line = line.unwrap_or_default();
        let comment =
            line.match_indices('#').find(|(at, _)| line[..*at].ends_with(char::is_whitespace));
        line[..comment.map_or(line.len(), |(at, _)| at)].trim()
    }

    /// Whether the line that has `pin` has no other byte before its newline.
    pub fn is_whole_line(&self, pin: &Pin) -> bool {
        let line = |part: &'_ Part| {
            part.bytes.split(|byte| *byte == b'\n').nth(pin.location.line? - 1).map(<[u8]>::len)
        };
        self.part_with(pin).and_then(line) == Some(self.code_of(pin).len())
    }

    fn part_with(&self, pin: &Pin) -> Option<&Part> {
        self.parts.iter().find(|part| part.path == *pin.location.path)
    }

    pub(super) fn reads(&self, path: &Path) -> bool {
        self.contents().any(|(own, _)| own == path)
    }

    /// Whether it is a requirements file in UTF-8 with one line for each requirement, and no hashes.
    pub fn is_plain_list(&self) -> bool {
        let is_plain = |Part { bytes, text, .. }: &Part| {
            !text.contains("--hash")
                && !text.lines().any(|line| line.trim_end().ends_with('\\'))
                && !bytes.contains(&0)
        };
        self.kind == LockKind::Requirements && self.parts.iter().all(is_plain)
    }

    /// `asked`, with the parts that an installer takes unasked.
    pub fn selection(&self, asked: &Selection) -> Selection {
        self.workspace.as_ref().map_or_else(|| asked.clone(), |it| it.with_defaults(asked))
    }

    /// The lines that the user wrote and that bear on `selection`. A `pylock.toml` has only results.
    pub fn written_pins(&self, selection: &Selection, markers: &Markers) -> Pins {
        match &self.workspace {
            Some(workspace) => workspace.pins_for(selection).applying(markers),
            None if self.kind == LockKind::Requirements => self.pins.applying(markers),
            None => Pins::default(),
        }
    }

    /// The lines that make `selection` install a package, apart from the workspace's own members.
    pub fn required_pins(&self, selection: &Selection, markers: &Markers) -> Vec<Pin> {
        let (pins, members) = match &self.workspace {
            Some(workspace) => (
                workspace.selected(selection).flat_map(|it| it.pins.iter()).collect_vec(),
                workspace.member_names().collect(),
            ),
            None if self.kind == LockKind::Requirements => {
                (self.pins.iter().collect(), BTreeSet::new())
            }
            None => return Vec::new(),
        };
        let is_required = |pin: &&Pin| {
            selection.includes(&pin.section)
                && !members.contains(&pin.name)
                && pin.names_a_package()
                && pin.applies(markers)
        };
        pins.into_iter().filter(is_required).cloned().collect()
    }

    /// What it asks for and `installed` does not have, such as `torch==2.10.0`.
    pub fn unmet_in(&self, installed: &Packages, markers: &Markers) -> Vec<String> {
        let selection = Selection { group: Vec::new(), ..self.selection(&Selection::default()) };
        let required = self.required_pins(&selection, markers);
        let is_met = |pin: &Pin| installed.get(&pin.name).is_some_and(|it| pin.allows(&it.version));
        // A lock has a line for each version that it installs on any platform.
        let is_lock = matches!(self.kind, LockKind::UvLock | LockKind::Pylock);
        let locked_otherwise = installed.iter().filter(|_| is_lock).filter_map(|package| {
            let lines = self.pins.for_package(&package.name).collect_vec();
            lines.first().copied().filter(|_| !lines.iter().any(|pin| is_met(pin)))
        });
        let unmet = required.iter().filter(|pin| !is_met(pin)).chain(locked_otherwise);
        unmet.unique_by(|pin| &pin.name).map(Pin::to_string).collect()
    }

    /// The Python of the nearest `.python-version`.
    pub fn pinned_python(&self) -> Option<PythonName> {
        let folder = std::path::absolute(self.folder()).ok()?;
        let text = folder
            .ancestors()
            .find_map(|it| Source::Live.read_text(it.join(".python-version")).ok())?;
        text.lines().find_map(|line| line.parse().ok())
    }

    /// `usual` if the file allows that, and otherwise the oldest that it does allow.
    pub fn python_near(&self, usual: Option<PythonName>) -> Option<PythonName> {
        let Some(required) = self.requires_python() else { return usual };
        let allows = |python: &PythonName| admits(&required, python.version);
        let mut all = (8..30)
            .map(|minor| PythonName { version: Version::new(3, minor), is_free_threaded: false });
        usual.filter(allows).or_else(|| all.find(allows))
    }

    pub(super) fn requires_python(&self) -> Option<VersionSpecifiers> {
        let of_lock = || {
            let document: toml::Table = self.text().parse().ok()?;
            document.get("requires-python")?.as_str()?.parse().ok()
        };
        self.workspace.as_deref().and_then(Workspace::requires_python).or_else(of_lock)
    }
}

impl Part {
    fn read(source: &Source, path: &Path, section: Section) -> Result<Self> {
        let bytes = source.read(path).at(path)?;
        // PowerShell saves the output of `pip freeze` as UTF-16, and installers read that.
        let text = encoding_rs::UTF_8.decode(&bytes).0.into_owned();
        Ok(Self { path: path.to_owned(), bytes, text, section })
    }
}

/// uv reads these too, and reports one that cannot be read.
fn add_includes(source: &Source, parts: &mut Vec<Part>) {
    let mut seen = BTreeSet::from_iter(source.canonicalize(&parts[0].path));
    let mut next = 0;
    while let Some(part) = parts.get(next) {
        let is_constraints = part.section == Section::Constraints;
        for (path, section) in pins::included_by(&part.path, &part.text) {
            if source.canonicalize(&path).is_ok_and(|real| seen.insert(real)) {
                let section = if is_constraints { Section::Constraints } else { section };
                parts.extend(Part::read(source, &path, section));
            }
        }
        next += 1;
    }
}

impl std::fmt::Debug for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Part").field("path", &self.path).finish_non_exhaustive()
    }
}
