//! Has uv work out what installing a file would bring.

use std::borrow::Cow;
use std::fs;
use std::path::Path;
use std::sync::OnceLock;

use itertools::Itertools;

use super::file::{LockFile, LockKind};
use super::indexes::{IndexStrategy, Indexes};
use super::invocation::Invocation;
use super::mirror::Mirror;
use super::pins::{self, Pins, Section};
use super::pylock::{Choice, Locked, Pylock, require_python};
use super::repository::{Repository, RepositoryKind};
use super::selection::Selection;
use super::sources::{Sources, index_options};
use super::stand_ins;
use super::target::InstallTarget;
use super::uv::{self, Compile, Failure, Uv};
use super::uv_lock::{LockChange, changes_between, with_placeholder_hashes};
use super::workspace::PYPROJECT;
use crate::error::{AtPath, Error, Result};
use crate::packaging::summaries::Place;
use crate::python::inspect::{Declaration, PackageId};
use crate::source::{Edit, Variables};

const OUTPUT: &str = "pylock.toml";

#[derive(Debug)]
pub struct Resolver<'a> {
    target: &'a InstallTarget,
    pub(super) indexes: &'a Indexes,
    pub sources: Sources,
    /// The version that the stub Python claims.
    python: String,
    /// Started on first use, since a `pylock.toml` needs none.
    uv: OnceLock<Uv>,
}

/// Which state of the files is to be resolved.
#[derive(Debug, Clone, Copy)]
pub enum Revision<'a> {
    /// As they are. A `uv.lock` that is out of date is locked again, as `uv sync` would.
    Current,
    /// As they are, with a `uv.lock` taken at its word.
    Frozen,
    /// After these edits, and with these releases asked for in a project's lock.
    Edited { edits: &'a [Edit], upgrades: &'a [String] },
}

#[derive(Debug, Default)]
pub struct Resolved {
    pub packages: Vec<Locked>,
    /// Whether a `uv.lock` had to be locked again.
    pub is_stale: bool,
    /// What locking it again changed.
    pub lock_changes: Vec<LockChange>,
    /// How the indexes were weighed, where there were several.
    pub strategy: Option<IndexStrategy>,
}

impl<'a> Resolver<'a> {
    /// `file` is the one that will be resolved, if there is one.
    pub fn new(
        target: &'a InstallTarget,
        indexes: &'a Indexes,
        sources: Sources,
        file: Option<&LockFile>,
    ) -> Self {
        // `3.11` stands for whichever release of that series the project allows.
        let version = target.python.version;
        let series = version.major_minor();
        let releases = [version.to_string(), format!("{series}.0"), format!("{series}.99")];
        let mut releases = releases.into_iter().filter(|it| it.split('.').count() == 3);
        let required = file.and_then(LockFile::requires_python);
        let is_allowed = |release: &String| {
            required.as_ref().zip(release.parse().ok()).is_none_or(|(it, own)| it.contains(&own))
        };
        let python = releases.find(is_allowed).unwrap_or_else(|| format!("{series}.0"));
        Self { target, indexes, sources, python, uv: OnceLock::new() }
    }

    /// What installing `selection` of `file` would bring.
    pub fn resolve(
        &self,
        file: &LockFile,
        selection: &Selection,
        revision: Revision,
    ) -> Result<Result<Resolved, Failure>> {
        let invalid = |reason| Error::invalid(&file.path, reason);
        if file.kind != LockKind::Pylock {
            require_python(file.requires_python().as_ref(), self.target).map_err(invalid)?;
        }
        match file.kind {
            LockKind::Pylock => {
                let lock = Pylock::parse(file.text()).map_err(invalid)?;
                let packages =
                    lock.select(self.target, selection, file.folder()).map_err(invalid)?;
                Ok(Ok(Resolved { packages, ..Resolved::default() }))
            }
            LockKind::UvLock => self.export(file, selection, revision),
            LockKind::Project | LockKind::Requirements => {
                self.compile_file(file, selection, revision)
            }
        }
    }

    /// Every repository that uv would search, its built-in index included.
    pub fn repositories(&self) -> Result<Vec<Repository>> {
        let searched =
            self.sources.repositories.iter().filter(|it| it.kind != RepositoryKind::NamedIndex);
        let mut repositories = searched.cloned().collect_vec();
        if self.sources.uses_builtin_index {
            let place = self.uv()?.builtin_index().map_err(|why| Error::usage(why.reason()))?;
            repositories.push(Repository::new(RepositoryKind::DefaultIndex, place));
        }
        Ok(repositories)
    }

    /// Runs a command of uv's that installs nothing, with no inspected code.
    pub fn run(&self, invocation: Invocation) -> Result<Result<(), Failure>> {
        Ok(self.uv()?.run(invocation).map(drop))
    }

    fn export(
        &self,
        file: &LockFile,
        selection: &Selection,
        revision: Revision,
    ) -> Result<Result<Resolved, Failure>> {
        let (uv, root) = (self.uv()?, file.folder());
        let (edits, upgrades) = revision.changes();
        let is_stale = match revision {
            Revision::Current => !uv.is_lock_current(root),
            Revision::Frozen => false,
            Revision::Edited { .. } => true,
        };
        let mut lock = Cow::from(file.text());
        if is_stale {
            let mirror = mirror_of(file, edits, [(&*file.path, lock.as_bytes())])?;
            let copy = mirror.writable(&file.path)?;
            let project = uv::Project { root: &mirror.path(root)?, python: None };
            if let Err(failure) = uv.run(project.lock(upgrades, self.indexes)) {
                return Ok(Err(failure.map(|said| mirror.with_real_paths(said))));
            }
            lock = fs::read_to_string(copy).at(&file.path)?.into();
        }
        let is_stale = lock != file.text();
        let lock_changes = match is_stale {
            true => changes_between(file.text(), &lock)
                .map_err(|why| Error::invalid(&file.path, why))?,
            false => Vec::new(),
        };
        let lock = with_placeholder_hashes(&lock).map_or(lock, Cow::from);
        let replaced = (lock != file.text()).then_some((&*file.path, lock.as_bytes()));
        let mirror = mirror_of(file, edits, replaced)?;
        let exported = match uv.export(&mirror.path(root)?, selection) {
            Ok(text) => mirror.with_real_paths(&text),
            Err(failure) => return Ok(Err(failure.map(|said| mirror.with_real_paths(said)))),
        };
        let packages = self.read(&exported, root, &Pins::default(), &file.path)?;
        Ok(Ok(Resolved { packages, is_stale, lock_changes, strategy: None }))
    }

    fn compile_file(
        &self,
        file: &LockFile,
        selection: &Selection,
        revision: Revision,
    ) -> Result<Result<Resolved, Failure>> {
        let edits = self.with_readable_lists(file, revision.changes().0)?;
        let mirror = mirror_of(file, &edits, [])?;
        let compile = self.inputs_of(file, selection, &mirror)?;
        let mut sources = self.sources.clone();
        let mut resolved =
            self.compile(&compile, &sources, &[], Some(&mirror), &file.path, &file.pins)?;
        // A file that names further indexes was most likely written for pip, which takes from them all.
        let names_indexes =
            index_options(file)?.iter().any(|it| it.kind() == Some(RepositoryKind::Index));
        if resolved.as_ref().is_err_and(Failure::is_unsolvable)
            && names_indexes
            && !sources.is_strategy_set
            && sources.strategy != IndexStrategy::UnsafeBestMatch
        {
            sources.strategy = IndexStrategy::UnsafeBestMatch;
            resolved =
                self.compile(&compile, &sources, &[], Some(&mirror), &file.path, &file.pins)?;
        }
        let strategy = sources.has_several_indexes().then_some(sources.strategy);
        Ok(resolved.map(|packages| Resolved { packages, strategy, ..Resolved::default() }))
    }

    /// What uv is given to compile `file`, as it is in `mirror`.
    fn inputs_of(
        &self,
        file: &LockFile,
        selection: &Selection,
        mirror: &Mirror,
    ) -> Result<Compile> {
        let Some(workspace) =
            file.workspace.as_ref().filter(|it| it.member_names().next().is_some())
        else {
            let beside = file.folder().join(PYPROJECT);
            return Ok(Compile {
                inputs: vec![mirror.path(&file.path)?],
                extras: selection.extra.clone(),
                groups: selection.group.iter().map(|it| (beside.clone(), it.clone())).collect(),
                ..Compile::default()
            });
        };
        let members = workspace.selected(selection).collect_vec();
        if let Some(section) =
            selection.optional_parts().find(|it| !members.iter().any(|member| member.has(it)))
        {
            return Err(Error::invalid(&file.path, format!("it has no {section}")));
        }
        let (mut compile, mut lines) = (Compile::default(), Vec::new());
        for member in members {
            let folder = mirror.path(member.folder())?;
            let groups =
                selection.group.iter().filter(|it| member.has(&Section::Group(it.to_string())));
            compile.groups.extend(groups.map(|name| (folder.join(PYPROJECT), name.clone())));
            let extras =
                selection.extra.iter().filter(|it| member.has(&Section::Extra(it.to_string())));
            let folder = std::path::absolute(folder).at(&member.path)?;
            lines.extend(
                member
                    .name
                    .iter()
                    .map(|name| uv::project_requirement(name, &extras.clone().join(","), &folder)),
            );
        }
        compile.own_packages = workspace.member_names().cloned().collect();
        compile.inputs.push(self.uv()?.scratch.write("members.in", lines.join("\n").as_bytes())?);
        Ok(compile)
    }

    /// `edits`, and those that let uv read requirements files as pip does.
    fn with_readable_lists(&self, file: &LockFile, edits: &[Edit]) -> Result<Vec<Edit>> {
        let variables: Variables = std::env::vars_os().collect();
        let replacement = |Repository { place, kind, .. }: &Repository| match place {
            _ if self.sources.left_out.iter().any(|it| it.0.is_same_as(place)) => {
                Some(String::new())
            }
            // Releases of uv differ on where a relative path starts.
            Place::File(_) if *kind == RepositoryKind::Links => {
                Some(format!("--find-links {}", place.to_url()?))
            }
            _ => None,
        };
        let mut edits = edits.to_vec();
        for (path, before) in file.contents().filter(|_| file.kind == LockKind::Requirements) {
            let edited = edits.iter().find(|edit| edit.path == path).map(|edit| &edit.after[..]);
            // uv refuses a comment that is not UTF-8, and a backslash within a requirement.
            let (text, _, is_malformed) = encoding_rs::UTF_8.decode(edited.unwrap_or(before));
            let mut lines = pins::joined_lines(&text);
            for option in pins::index_options(path, &text, &variables) {
                let option = option?;
                if let Some(new) = option.repository.as_ref().and_then(replacement) {
                    lines[option.line - 1] = new;
                }
            }
            if is_malformed || !text.lines().eq(&lines) {
                let after = lines.join("\n").into();
                edits.retain(|edit| edit.path != path);
                edits.push(Edit { path: path.into(), before: before.into(), after });
            }
        }
        Ok(edits)
    }

    /// Resolves without building anything. Where the release that uv wants has to be built before
    /// its requirements are known, uv is asked again as if it required nothing.
    pub(super) fn compile(
        &self,
        compile: &Compile,
        sources: &Sources,
        preferred: &[PackageId],
        mirror: Option<&Mirror>,
        subject: &Path,
        pins: &Pins,
    ) -> Result<Result<Vec<Locked>, Failure>> {
        let uv = self.uv()?;
        let scratch = &uv.scratch;
        let unbuilt_folder = tempfile::tempdir_in(scratch.path("")).at(scratch.path(""))?;
        let mut sources = sources.clone();
        let links = Place::File(unbuilt_folder.path().into());
        sources.repositories.push(Repository::new(RepositoryKind::Links, links));
        let mut settings = sources.to_uv_settings();

        let mut compile = Compile {
            is_for_pip: sources.is_for_pip,
            torch_backend: sources.torch_backend.clone(),
            driver: self.indexes.driver.map(|it| it.to_string()),
            ..compile.clone()
        };
        let constraints = sources.constraints.iter().filter_map(Place::to_url);
        let constraints = constraints.map(|url| format!("-c {}\n", url.with_secrets())).join("");
        compile
            .constraints
            .push(scratch.write("installer-constraints.txt", constraints.as_bytes())?);

        let output = scratch.path(OUTPUT);
        fs::write(&output, stand_ins::earlier_lock(preferred)).at(&output)?;
        let (mut stood_in, mut excluded) = (Vec::<PackageId>::new(), Vec::<PackageId>::new());
        loop {
            let settings_file = scratch.write("uv.toml", settings.to_string().as_bytes())?;
            let Err(failure) = uv.compile(&compile, self.target, [&settings_file, &output]) else {
                break;
            };
            let mut unbuilt = failure.unbuilt();
            unbuilt.retain(|id| {
                !compile.own_packages.contains(&id.name)
                    && excluded.iter().all(|it| it.name != id.name)
            });
            if unbuilt.is_empty() {
                return Ok(Err(
                    failure.map(|said| mirror.map_or(said.into(), |it| it.with_real_paths(said)))
                ));
            }
            for id in unbuilt {
                // With a stand-in, uv can still move on to another release if the rest rules this one
                // out. No wheel can stand in for a path or a repository, or under `--no-binary`.
                match id.version.clone().filter(|_| !stood_in.contains(&id)) {
                    Some(version) => {
                        let declaration =
                            Declaration { name: id.name.clone(), version, requires: Vec::new() };
                        stand_ins::write(unbuilt_folder.path(), [declaration])?;
                        stood_in.push(id);
                    }
                    None => {
                        uv::exclude(&mut settings, &id.name);
                        excluded.push(id);
                    }
                }
            }
        }
        let text = fs::read_to_string(&output).at(&output)?;
        // Its URLs may be signed.
        fs::remove_file(&output).at(&output)?;
        let mut packages = self.read(&text, &scratch.path(""), pins, subject)?;
        for package in &mut packages {
            if stand_ins::is_in(unbuilt_folder.path(), package) {
                package.choice = Choice::Source;
            } else if let Choice::Wheel { file, .. } = &mut package.choice
                && let (Place::File(path), Some(mirror)) = (&mut file.place, mirror)
            {
                *path = mirror.real_path(path);
            }
        }
        packages.retain(|it| !compile.own_packages.contains(&it.id.name));
        packages.extend(excluded.into_iter().map(|id| Locked { id, choice: Choice::Source }));
        Ok(Ok(packages))
    }

    /// `folder` is where the relative paths of `pylock` start.
    fn read(
        &self,
        pylock: &str,
        folder: &Path,
        pins: &Pins,
        subject: &Path,
    ) -> Result<Vec<Locked>> {
        let packages = Pylock::parse(pylock).and_then(|mut lock| {
            lock.forget_placeholder_hashes();
            lock.keep_hashed(pins, self.target)?;
            lock.select(self.target, &Selection::default(), folder)
        });
        packages.map_err(|reason| Error::invalid(subject, reason))
    }

    pub(super) fn uv(&self) -> Result<&Uv> {
        if let Some(uv) = self.uv.get() {
            return Ok(uv);
        }
        let uv = Uv::new(&self.python, self.target.python.is_free_threaded, self.indexes.offline)?;
        Ok(self.uv.get_or_init(|| uv))
    }
}

impl<'a> Revision<'a> {
    fn changes(self) -> (&'a [Edit], &'a [String]) {
        match self {
            Self::Edited { edits, upgrades } => (edits, upgrades),
            Self::Current | Self::Frozen => (&[], &[]),
        }
    }
}

fn mirror_of<'a>(
    file: &'a LockFile,
    edits: &'a [Edit],
    more: impl IntoIterator<Item = (&'a Path, &'a [u8])>,
) -> Result<Mirror> {
    let edited = edits.iter().map(|edit| (edit.path.as_path(), &edit.after[..]));
    Mirror::new(&edited.chain(more).collect_vec(), file.contents().map(|(path, _)| path))
}
