//! The script that undoes a plan, saved before any of the plan is run.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use itertools::{Either, Itertools};

use super::backup::{self, Backup};
use super::reverse_edit::{has_secret, replacements};
use super::subject::Subject;
use crate::error::{AtPath, Error, Result};
use crate::findings::{Install, Step};
use crate::inspect::{PackageId, is_outside_name};
use crate::lock::{LockFile, LockKind, uv};
use crate::plan::conda;
use crate::python::Environment;
use crate::report::plan::Proposed;
use crate::report::shell::{Installer, Shell};
use crate::source::paths;
use crate::summaries::Cache;
use crate::words::quote;

/// The script, with a line after which the plan's own steps go.
const TEMPLATE: &str = include_str!("undo.sh");
const STEPS_GO_AFTER: &str = "# The steps of the plan:\n";
/// The folder of the [`Backup`], beside the script.
const BACKUP: &str = "files";

/// A folder that only its owner can read, with the script and the copies that it needs.
#[derive(Debug)]
pub struct Undo {
    pub script: PathBuf,
    pub backup: Backup,
    /// The lines that take the locks and put the files back.
    file_steps: Vec<String>,
}

impl Undo {
    /// `locked` are the folders that the script has to lock, as the plan does.
    pub fn save(proposed: &Proposed, subject: &Subject, locked: &[PathBuf]) -> Result<Self> {
        let store = Cache::locate()?.root.join("undo");
        let now = format!("{}-", humantime::format_rfc3339_seconds(SystemTime::now()));
        let mut builder = tempfile::Builder::new();
        builder.prefix(&now).permissions(fs::Permissions::from_mode(0o700));
        let unfinished =
            fs::create_dir_all(&store).and_then(|()| builder.tempdir_in(&store)).at(&store)?;
        let absolute = |path: &Path| std::path::absolute(path).at(path);
        let folder = absolute(unfinished.path())?;

        // uv looks for its settings from the working folder up.
        let start = subject.file().map_or(".".as_ref(), |(file, _)| file.folder());
        let mut steps = vec![format!("cd {} || true", quote(absolute(start)?))];
        steps.extend(locked.iter().map(|folder| format!("lock {}", quote(folder))));
        for edit in &proposed.edits {
            let texts = replacements(edit).into_iter().flat_map(|it| [it.edited, it.original]);
            let texts = texts.map(|text| quote(OsStr::from_bytes(&text))).join(" ");
            steps.push(once(&format!("revert {} {texts}", quote(absolute(&edit.path)?))));
        }
        for (file, contents) in rewritten_files(proposed, subject).filter(|it| !has_secret(&it.1)) {
            let name = paths::file_name(&file);
            write_private(&folder.join(&*name), &contents)?;
            steps.push(once(&format!("restore {} {}", quote(absolute(&file)?), quote(&*name))));
        }
        let backup = match subject {
            Subject::Installed(stack) => {
                Backup::save(proposed, stack.world.installed(), &folder.join(BACKUP))?
            }
            Subject::Locked(_) => Backup::default(),
        };
        let undo = Self { script: folder.join("undo.sh"), backup, file_steps: steps };
        undo.write(proposed, subject)?;
        let _ = unfinished.keep();
        Ok(undo)
    }

    /// Writes the script for the changes that the plan lists now.
    pub fn write(&self, proposed: &Proposed, subject: &Subject) -> Result<()> {
        let mut commands = Vec::from_iter(relock(proposed, subject)?);
        if let Subject::Installed(stack) = subject {
            commands.extend(self.package_commands(proposed, stack.world.installed()));
        }
        let commands = commands.iter().map(|command| once(command));
        let steps = self.file_steps.iter().cloned().chain(commands).join("\n");
        let script = TEMPLATE.replace(STEPS_GO_AFTER, &format!("{STEPS_GO_AFTER}{steps}\n"));
        write_private(&self.script, script.as_bytes())
    }

    /// What is new goes first, since removing it may delete files that the old packages share.
    fn package_commands(&self, proposed: &Proposed, before: &Environment) -> Vec<String> {
        let (of_conda, conda_names) = conda_steps(proposed, before);
        let changed = proposed.plan.changes.iter().filter(|it| it.from != it.to);
        let names = changed.map(|it| &it.package).chain(&self.backup.packages).unique();
        let (unsaved, removed): (Vec<_>, Vec<_>) =
            names.filter(|name| !conda_names.contains(name)).partition_map(|name| {
                match before.packages.get(name).filter(|_| !self.backup.packages.contains(name)) {
                    Some(package) => Either::Left(package.id().pin()),
                    None => Either::Right(name.clone()),
                }
            });

        // A project's files are back as they were by then, so only its environment is left to change.
        let own = &proposed.shell;
        let is_pip = matches!(own.installer, Installer::Pip) && own.pixi_project().is_none();
        let installer = if is_pip { Installer::Pip } else { Installer::Uv };
        let mut plain = own.clone();
        (plain.installer, plain.conda) = (installer, None);
        let spell = |shell: &Shell, step: Step| shell.commands(&step).join(" && ");
        let mut commands = Vec::new();
        if !removed.is_empty() {
            commands.push(spell(&plain, Step::Uninstall { packages: removed }));
        }
        commands.extend(of_conda.into_iter().map(|step| spell(own, step)));
        if self.backup.bytes > 0 {
            commands
                .extend([format!("put_back {BACKUP}"), format!(r#"rm -rf -- "$here/{BACKUP}""#)]);
        }
        if !unsaved.is_empty() {
            let install = Install { packages: unsaved, reinstall: true, ..Install::default() };
            commands.push(spell(&plain, Step::Install(install)));
        }
        commands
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

fn once(command: &str) -> String {
    format!("if is_pending; then\n    {command}\n    mark_done\nfi")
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

/// A `uv.lock` of which no copy is kept is locked again, with the releases that it had.
fn relock(proposed: &Proposed, subject: &Subject) -> Result<Option<String>> {
    let lock = uv_lock_of(subject);
    let Some(lock) = lock.filter(|file| has_secret(file.text().as_bytes())) else {
        return Ok(None);
    };
    let old = proposed.plan.changes.iter().filter(|it| it.from.is_some());
    let pins = old.map(|it| PackageId { name: it.package.clone(), version: it.from.clone() }.pin());
    let root = &std::path::absolute(lock.folder()).at(lock.folder())?;
    let python =
        proposed.shell.python.as_deref().filter(|_| matches!(subject, Subject::Installed(_)));
    Ok(Some(
        uv::Project { root, python }.lock(&pins.collect_vec(), &proposed.shell.indexes).to_string(),
    ))
}

/// The steps that put conda's packages back, and the names of those packages.
fn conda_steps(proposed: &Proposed, before: &Environment) -> (Vec<Step>, Vec<String>) {
    let specs = proposed.steps.iter().flat_map(|step| match step {
        Step::CondaInstall { packages, .. } | Step::CondaRemove { packages } => &packages[..],
        _ => &[],
    });
    let named = specs.filter_map(|spec| spec.split(is_outside_name).next());
    let mut names = named.map(str::to_owned).collect_vec();
    let (mut known, new): (Vec<_>, Vec<_>) = names.iter().partition_map(|name| {
        let package = before.conda.iter().find(|it| it.name == *name);
        package.map_or_else(|| Either::Right(name.clone()), Either::Left)
    });
    for change in proposed.plan.changes.iter().filter(|it| it.from != it.to) {
        if let Some(package) = before.conda_package(&change.package) {
            known.push(package);
            names.push(change.package.clone());
        }
    }
    let install = Step::CondaInstall {
        packages: known.iter().map(|package| conda::exactly(package)).unique().collect(),
        reinstall: false,
        channels: conda::channels(known.iter().copied()),
    };
    let remove = (!new.is_empty()).then_some(Step::CondaRemove { packages: new });
    (remove.into_iter().chain((!known.is_empty()).then_some(install)).collect(), names)
}

fn write_private(path: &Path, contents: &[u8]) -> Result<()> {
    let file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(contents).and_then(|()| file.sync_all())).at(path)
}
