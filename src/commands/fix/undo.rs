//! The script that undoes a plan, saved before any of the plan is run.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use itertools::{Either, Itertools};
use serde_json::Value;

use super::reverse_edit::{has_secret, replacements};
use super::subject::Subject;
use crate::error::{AtPath, Error, Result};
use crate::findings::{Install, Step};
use crate::inspect::{Package, PackageId, is_outside_name};
use crate::lock::{IndexStrategy, LockFile, LockKind, uv};
use crate::plan::conda;
use crate::plan::torch::index_of_build;
use crate::python::Environment;
use crate::report::plan::Proposed;
use crate::report::shell::{Installer, Shell};
use crate::safe_url::SafeUrl;
use crate::source::{Source, paths};
use crate::summaries::{Cache, Place};
use crate::words::quote;

/// The script, with a line after which the plan's own steps go.
const TEMPLATE: &str = include_str!("undo.sh");
const STEPS_GO_AFTER: &str = "# The steps of the plan:\n";

/// A folder that only its owner can read, with the script and the copies that it needs.
#[derive(Debug)]
pub struct Undo {
    pub script: PathBuf,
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
        let folder =
            fs::create_dir_all(&store).and_then(|()| builder.tempdir_in(&store)).at(&store)?;
        let folder = std::path::absolute(folder.keep()).at(&store)?;
        let absolute = |path: &Path| std::path::absolute(path).at(path);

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
        let undo = Self { script: folder.join("undo.sh"), file_steps: steps };
        undo.write(proposed, subject)?;
        Ok(undo)
    }

    /// Writes the script for the changes that the plan lists now.
    pub fn write(&self, proposed: &Proposed, subject: &Subject) -> Result<()> {
        let mut commands = Vec::from_iter(relock(proposed, subject)?);
        if let Subject::Installed(stack) = subject {
            let shell = shell_for_packages(proposed);
            let steps = steps_back(proposed, stack.world.installed());
            commands.extend(steps.iter().map(|step| command_of(step, &shell)));
        }
        let commands = commands.iter().map(|command| once(command));
        let steps = self.file_steps.iter().cloned().chain(commands).join("\n");
        let script = TEMPLATE.replace(STEPS_GO_AFTER, &format!("{STEPS_GO_AFTER}{steps}\n"));
        write_private(&self.script, script.as_bytes())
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

/// A build such as `2.9.1+cu126` may have come from a mirror that the installer is set up with. So
/// PyTorch's own index is only asked if the install fails without it.
fn command_of(step: &Step, shell: &Shell) -> String {
    let mut attempts = vec![step.clone()];
    if let Step::Install(install) = step {
        attempts.insert(0, Step::Install(Install { index_url: None, ..install.clone() }));
    }
    attempts.iter().dedup().map(|step| shell.commands(step).join(" && ")).join(" || ")
}

/// What the script will not be able to do by itself.
pub fn caveats(proposed: &Proposed, subject: &Subject) -> Vec<String> {
    let uncopied = rewritten_files(proposed, subject).filter(|(_, contents)| has_secret(contents));
    let mut caveats = uncopied
        .map(|(file, _)| {
            format!("{} holds credentials, so the undo script keeps no copy of it", file.display())
        })
        .collect_vec();
    let Subject::Installed(stack) = subject else { return caveats };
    let old = proposed
        .plan
        .changes
        .iter()
        .filter_map(|it| stack.world.installed().packages.get(&it.package));
    caveats.extend(old.filter_map(|package| match direct_url(package).map(Place::of_url) {
        None if proposed.off_index.contains(&package.name) => Some(format!(
            "no index has {}, so the undo script may not be able to put it back",
            package.id()
        )),
        Some(Ok(Place::File(file))) if !file.exists() => {
            Some(format!("{} cannot be put back, since {} is gone", package.id(), file.display()))
        }
        Some(Ok(Place::Url(url))) if url.has_secrets() => Some(format!(
            "{} came from a signed URL, which the undo script does not keep",
            package.id()
        )),
        _ => None,
    }));
    let mut urls = proposed.shell.indexes.repositories().filter_map(|it| it.place.to_url());
    if urls.any(|url| url.has_secrets()) {
        caveats.push(
            "the undo script holds no credentials, so it will need the index's in ~/.netrc".into(),
        );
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

/// A project's files are back as they were by then, so only its environment is left to change.
fn shell_for_packages(proposed: &Proposed) -> Shell {
    let mut shell = proposed.shell.clone();
    if let Installer::UvProject(project) = std::mem::take(&mut shell.installer) {
        let tied = proposed.plan.changes.iter().filter_map(|it| project.tied.get(&it.package));
        shell.indexes.index.extend(tied.unique_by(|index| &index.place).cloned());
        // Such an index may have other releases of the packages that did not come from it.
        shell.indexes.index_strategy =
            project.tied.keys().next().map(|_| IndexStrategy::UnsafeBestMatch);
        shell.installer = Installer::Uv;
        return shell;
    }
    proposed.shell.clone()
}

/// What is new goes first, since removing it may delete files that the old packages share.
fn steps_back(Proposed { plan, steps, .. }: &Proposed, before: &Environment) -> Vec<Step> {
    let specs = steps.iter().flat_map(|step| match step {
        Step::CondaInstall { packages, .. } | Step::CondaRemove { packages } => &packages[..],
        _ => &[],
    });
    let named = specs.filter_map(|spec| spec.split(is_outside_name).next()).collect_vec();
    let (of_conda, changes): (Vec<_>, Vec<_>) = plan
        .changes
        .iter()
        .filter(|it| it.from != it.to && !named.contains(&it.package.as_str()))
        .partition_map(|it| {
            before.conda_package(&it.package).map_or(Either::Right(it), Either::Left)
        });
    let added =
        changes.iter().filter(|it| it.from.is_none()).map(|it| it.package.clone()).collect_vec();
    let old = changes.iter().filter_map(|it| before.packages.get(&it.package)).collect_vec();
    let restore = Install {
        packages: old.iter().map(|package| as_installed(package)).collect(),
        index_url: old.iter().find_map(|package| index_of_build(&package.version)),
        reinstall: true,
        ..Install::default()
    };
    let (mut known, new): (Vec<_>, Vec<_>) = named.into_iter().partition_map(|name| {
        let package = before.conda.iter().find(|it| it.name == name);
        package.map_or_else(|| Either::Right(name.to_owned()), Either::Left)
    });
    known.extend(of_conda);
    let of_conda = Step::CondaInstall {
        packages: known.iter().map(|package| conda::exactly(package)).unique().collect(),
        reinstall: false,
        channels: conda::channels(known.iter().copied()),
    };
    let steps = [
        (!added.is_empty()).then_some(Step::Uninstall { packages: added }),
        (!new.is_empty()).then_some(Step::CondaRemove { packages: new }),
        (!known.is_empty()).then_some(of_conda),
        (!old.is_empty()).then_some(Step::Install(restore)),
    ];
    steps.into_iter().flatten().collect()
}

fn as_installed(package: &Package) -> String {
    direct_url(package)
        .map_or_else(|| package.id().pin(), |url| format!("{} @ {url}", package.name))
}

/// A package that was installed from a URL or a file says so in `direct_url.json` (PEP 610).
fn direct_url(package: &Package) -> Option<SafeUrl> {
    let record = Source::Live.read(package.metadata.with_file_name("direct_url.json")).ok()?;
    let record: Value = serde_json::from_slice(&record).ok()?;
    let (url, vcs) = (record["url"].as_str()?, &record["vcs_info"]);
    let folder =
        record["subdirectory"].as_str().map(|it| format!("#subdirectory={it}")).unwrap_or_default();
    match vcs["vcs"].as_str().zip(vcs["commit_id"].as_str()) {
        Some((system, commit)) => format!("{system}+{url}@{commit}{folder}").parse().ok(),
        None => format!("{url}{folder}").parse().ok(),
    }
}

fn write_private(path: &Path, contents: &[u8]) -> Result<()> {
    let file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(contents).and_then(|()| file.sync_all())).at(path)
}
