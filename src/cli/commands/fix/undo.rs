//! The script that undoes a plan, saved before any of the plan is run.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use itertools::Itertools;

use super::backup::{self, Backup};
use super::reverse_edit::{Replacement, has_secret, replacements};
use super::subject::Subject;
use super::undo_packages::PackageUndo;
use crate::error::{AtPath, Error, Result};
use crate::packaging::summaries::Cache;
use crate::packaging::{Indexes, LockFile, LockKind, uv};
use crate::python::inspect::PackageId;
use crate::python::{Environment, install_site};
use crate::report::plan::Proposed;
use crate::source::{Blob, Sha256, paths};
use crate::text::quote;

/// The script, with a line after which the plan's own steps go. It names the other files beside it.
const TEMPLATE: &str = include_str!("undo.sh");
const STEPS_GO_AFTER: &str = "# The steps of the plan:\n";

/// A folder that only its owner can read, with the script and the copies that it needs.
#[derive(Debug)]
pub struct Undo {
    pub script: PathBuf,
    pub backup: Backup,
    /// The folders that the script has to lock, as the plan does.
    locked: Vec<PathBuf>,
    /// The files that an installer rewrites, and whether each has a copy beside the script.
    rewritten: Vec<(PathBuf, bool)>,
}

impl Undo {
    pub fn save(proposed: &Proposed, subject: &Subject, locked: &[PathBuf]) -> Result<Self> {
        let store = absolute(&Cache::locate()?.root.join("undo"))?;
        let now = format!("{}-", humantime::format_rfc3339_seconds(SystemTime::now()));
        let mut builder = tempfile::Builder::new();
        builder.prefix(&now).permissions(fs::Permissions::from_mode(0o700));
        let folder =
            fs::create_dir_all(&store).and_then(|()| builder.tempdir_in(&store)).at(&store)?;

        let mut rewritten = Vec::new();
        for (file, contents) in rewritten_files(proposed, subject) {
            let is_copied = !has_secret(&contents);
            if is_copied {
                write_private(&folder.path().join(&*paths::file_name(&file)), &contents)?;
            }
            rewritten.push((absolute(&file)?, is_copied));
        }
        let backup = match subject {
            Subject::Installed(stack) => {
                Backup::save(proposed, stack.world.installed(), &folder.path().join("old"))?
            }
            Subject::Locked(_) => Backup::default(),
        };
        let script = folder.path().join("undo.sh");
        let undo = Self { script, backup, locked: locked.to_vec(), rewritten };
        undo.write(proposed, subject, None)?;
        let _ = folder.keep();
        Ok(undo)
    }

    /// Writes the script for the files as they are now. `after` is the environment, once the
    /// installers have stopped.
    pub fn write(
        &self,
        proposed: &Proposed,
        subject: &Subject,
        after: Option<&Environment>,
    ) -> Result<()> {
        // uv looks for its settings from the working folder up.
        let start = subject.file().map_or(".".as_ref(), |(file, _)| file.folder());
        let mut lines = vec![format!("cd {} || true", quote(absolute(start)?))];
        lines.extend(self.locked.iter().map(|folder| format!("lock {}", quote(folder))));
        let mut steps = self.file_steps(proposed, subject)?;
        if let Subject::Installed(stack) = subject {
            let (before, backup) = (stack.world.installed(), &self.backup);
            let site = install_site(stack.world.base(), &before.installation);
            let site = &site.unwrap_or(stack.prefix().into()).canonicalize().at(stack.prefix())?;
            let packages = PackageUndo { proposed, backup, site, before, after };
            self.write_lists(&packages)?;
            lines.extend(packages.checks());
            steps.extend(packages.commands());
        }
        lines.extend(
            steps.iter().map(|it| format!("if is_pending; then\n    {it}\n    mark_done\nfi")),
        );
        let lines = format!("{STEPS_GO_AFTER}{}\n", lines.join("\n"));
        write_private(&self.script, TEMPLATE.replace(STEPS_GO_AFTER, &lines).as_bytes())
    }

    fn file_steps(&self, proposed: &Proposed, subject: &Subject) -> Result<Vec<String>> {
        let mut steps = Vec::new();
        for edit in &proposed.edits {
            let file = quote(absolute(&edit.path)?);
            for Replacement { edited, original } in replacements(edit) {
                let [edited, original] = [edited, original].map(|it| quote(OsStr::from_bytes(&it)));
                steps.push(format!("revert {file} {edited} {original}"));
            }
        }
        for (file, is_copied) in &self.rewritten {
            let hash = Blob::open(file).and_then(|it| Sha256::of_file(&it)).at(file)?;
            let restore = is_copied.then(|| format!("restore {} {hash}", quote(file)));
            let otherwise = match uv_lock_of(subject) {
                Some(lock) => relock(proposed, subject, lock)?,
                None => format!("leave {} 'since the plan changed it'", quote(file)),
            };
            steps.push(restore.into_iter().chain([otherwise]).join(" || "));
        }
        Ok(steps)
    }

    fn write_lists(&self, packages: &PackageUndo) -> Result<()> {
        let files = packages.added_files();
        if packages.after.is_some() {
            self.backup.drop_strays_except(&files)?;
        }
        let folders = files.iter().flat_map(|file| file.ancestors().skip(1));
        let folders = folders.filter(|it| it.starts_with(packages.site) && *it != packages.site);
        let deepest_first = folders.map(Path::to_owned).unique().sorted().rev().collect_vec();
        let lists = [
            ("new-folders", deepest_first),
            ("new-metadata", packages.added_folders()),
            ("new-files", files.into_iter().collect()),
        ];
        lists.into_iter().try_for_each(|(name, paths)| {
            let entries = paths.iter().flat_map(|it| [it.as_os_str().as_bytes(), b"\0"]);
            write_private(&self.script.with_file_name(name), &entries.collect_vec().concat())
        })
    }

    /// The error for a plan that stopped half way.
    pub fn way_back(&self, reason: impl std::fmt::Display) -> Error {
        let (shown, script) = (self.script.display(), quote(&self.script));
        Error::usage(format!(
            "{reason}\nThe steps that undo what was done are saved in {shown}:\n  bash {script}"
        ))
    }

    /// For a plan that changed nothing after all.
    pub fn discard(self) {
        // If it stays, it is only a script that nobody is told of.
        let _ = fs::remove_dir_all(paths::folder_of(&self.script));
    }
}

/// What the script will not be able to do by itself.
pub fn caveats(proposed: &Proposed, subject: &Subject) -> Vec<String> {
    let uncopied = rewritten_files(proposed, subject).filter(|(_, contents)| has_secret(contents));
    let mut caveats = uncopied
        .map(|(file, _)| {
            format!("{} holds credentials, so the undo script keeps no copy of it", file.display())
        })
        .collect_vec();
    if let Subject::Installed(stack) = subject {
        caveats.extend(backup::unlisted(proposed, stack.world.installed()).map(|package| {
            format!(
                "{} does not list its files, so undo will need an index that has it",
                package.id()
            )
        }));
    }
    caveats
}

/// The files that an installer will rewrite, with their contents.
fn rewritten_files(
    proposed: &Proposed,
    subject: &Subject,
) -> impl Iterator<Item = (PathBuf, Vec<u8>)> {
    let lock = uv_lock_of(subject);
    let of_pixi = proposed.shell.pixi_project().into_iter();
    let of_pixi = of_pixi
        .flat_map(|it| ["pixi.toml", "pyproject.toml", "pixi.lock"].map(|name| it.join(name)));
    let files = lock.map(|file| file.path.clone()).into_iter().chain(of_pixi);
    files.filter_map(|file| Some((file.clone(), fs::read(file).ok()?)))
}

fn uv_lock_of(subject: &Subject) -> Option<&LockFile> {
    subject.file().map(|it| it.0).filter(|file| file.kind == LockKind::UvLock)
}

/// Locks a project again with the releases that it had. That needs no copy, and keeps later changes.
fn relock(proposed: &Proposed, subject: &Subject, lock: &LockFile) -> Result<String> {
    let old = proposed.plan.changes.iter().filter(|it| it.from.is_some());
    let pins = old.map(|it| PackageId { name: it.package.clone(), version: it.from.clone() }.pin());
    let python =
        proposed.shell.python.as_deref().filter(|_| matches!(subject, Subject::Installed(_)));
    let project = uv::Project { root: &absolute(lock.folder())?, python };
    // The project is back as it was by then, and has the indexes that those releases came from.
    Ok(project.lock(&pins.collect_vec(), &Indexes::default()).to_string())
}

fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).at(path)
}

fn write_private(path: &Path, contents: &[u8]) -> Result<()> {
    let file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(contents).and_then(|()| file.sync_all())).at(path)
}
