//! Applies a plan: shows it, asks, saves an undo script, edits the files and runs the installers.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::DecimalBytes;
use itertools::Itertools;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::stack::Stack;
use crate::error::{AtPath, Error, Result};
use crate::fix::apply::{self, FixSubject, InstallerCommands, StackLock, UndoScript};
use crate::fix::{Applied, PackageChange, Plan, PreparedPlan};
use crate::python::Environment;
use crate::report::format::PlanText;
use crate::source::{FileRewrite, paths};
use crate::stack::world::World;
use crate::text::{printable, quote};

const SIGNALS: [i32; 3] = [SIGINT, SIGTERM, SIGHUP];

/// Applies the plan. Returns the stack as `reopen` then reads it, or `None` if nothing was run.
pub fn apply_plan(
    proposed: &mut PreparedPlan,
    subject: &FixSubject,
    has_consent: bool,
    reopen: impl Fn() -> Result<Stack>,
) -> Result<Option<Stack>> {
    let installers = InstallerCommands::new(proposed, subject);
    let left = installers.manual_commands.clone();
    if installers.commands.is_empty() && proposed.edits.is_empty() {
        proposed.plan.applied = Some(Applied { left, undo: None });
        return Ok(None);
    }
    eprint(PlanText { plan: &proposed.plan, verbose: false });
    if let Some(reason) = &proposed.refusal {
        return Err(nothing_changed(reason));
    }
    for caveat in apply::undo_warnings(proposed, subject) {
        eprint(format_args!("warning: {}\n", printable(&caveat)));
    }
    if !has_consent && !confirm()? {
        return Ok(None);
    }

    let guard = StackLock::acquire(subject, |folder| {
        let folder = paths::text(folder);
        eprint(format_args!("Waiting for another run to finish with {}\n", printable(&folder)));
    })?;
    guard.require_unchanged(subject).map_err(nothing_changed)?;
    let undo = UndoScript::save(proposed, subject, &guard.folders).map_err(|error| {
        nothing_changed(format_args!("what undoes the plan could not be saved: {error}"))
    })?;
    let signals = SignalGuard::catch()?;
    if let Err(error) = write_edits(&proposed.edits, &installers, &signals, &undo)? {
        undo.discard();
        return Err(nothing_changed(error));
    }
    if undo.backup.bytes > 0 {
        let folder = printable(&paths::text(paths::parent(&undo.script))).into_owned();
        let size = DecimalBytes(undo.backup.bytes);
        eprint(format_args!("{size} of old files are kept in {folder}, until you delete it.\n"));
    }
    let result = install(&installers, &signals);

    // This runs even after a failure, so that the undo script covers what the installers changed.
    let world = subject.current_world().unwrap_or_default();
    let after = world.as_ref().map(World::installed);
    if let Some(after) = after {
        let unlisted = unlisted_changes(&proposed.plan, subject.world.installed(), after);
        let notes = unlisted.iter().map(|it| format!("the installer also changed {}", it.package));
        proposed.plan.unverified.extend(notes);
        proposed.plan.changes.extend(unlisted);
    }
    let written = undo.write(proposed, subject, after);
    result.and(written).map_err(|error| undo.error_with_undo_hint(error))?;
    drop(signals);

    proposed.plan.applied = Some(Applied { left, undo: Some(paths::text(&undo.script)) });
    reopen().map(Some).map_err(|error| recheck_error(&proposed.plan, &error))
}

fn install(installers: &InstallerCommands, signals: &SignalGuard) -> Result<()> {
    installers.commands.iter().try_for_each(|(tool, invocation)| {
        eprint(format_args!("$ {}\n", printable(&invocation.to_string())));
        let result =
            installers.run(*tool, invocation).unwrap_or_else(|error| Err(error.to_string()));
        let result = signals.check().map_err(|error| error.to_string()).and(result);
        result.map_err(|why| Error::usage(format!("the plan stopped at `{invocation}`: {why}")))
    })
}

/// Returns the error for a plan that was applied, but whose result could not be checked.
pub fn recheck_error(plan: &Plan, error: &Error) -> Error {
    let script = plan.applied.iter().filter_map(|it| it.undo.as_ref()).map(quote).join("");
    Error::usage(format!(
        "the plan was applied, and its result could not be checked: {error}\nTo undo it: bash {script}"
    ))
}

/// Writes the edits, and dry-runs the installers. The inner error means that a step failed and the
/// files were restored. The outer error means that restoring them failed.
fn write_edits(
    edits: &[FileRewrite],
    installers: &InstallerCommands,
    signals: &SignalGuard,
    undo: &UndoScript,
) -> Result<Result<()>> {
    let mut written = Vec::new();
    let result = edits
        .iter()
        .try_for_each(|edit| edit.write().map(|()| written.push(edit)))
        .and_then(|()| signals.check().and(installers.dry_run()))
        .and_then(|()| signals.check());
    if result.is_err() {
        let restored = written.iter().try_for_each(|edit| edit.reversed().write());
        restored.map_err(|error| undo.error_with_undo_hint(error))?;
    }
    Ok(result)
}

/// Returns the changes that the plan does not list. conda may make some, as it is not dry-run.
fn unlisted_changes(plan: &Plan, before: &Environment, after: &Environment) -> Vec<PackageChange> {
    let names = before.packages.iter().chain(after.packages.iter()).map(|it| &it.name).unique();
    let unlisted = names.filter(|name| plan.changes.iter().all(|it| it.package != **name));
    let changes = unlisted.map(|name| {
        let [from, to] = [before, after].map(|it| Some(it.packages.get(name)?.version.clone()));
        let why = "the installer changed it".into();
        PackageChange { package: name.clone(), from, to, why, is_implied: true }
    });
    changes.filter(|change| change.from != change.to).collect()
}

/// Catches termination signals until it is dropped. The installer receives the signal too, and this
/// process survives to say how to undo the plan.
struct SignalGuard {
    was_signalled: Arc<AtomicBool>,
    is_dropped: Arc<AtomicBool>,
}

impl SignalGuard {
    fn catch() -> Result<Self> {
        let this = Self { was_signalled: Arc::default(), is_dropped: Arc::default() };
        for signal in SIGNALS {
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&this.is_dropped))
                .and_then(|_| signal_hook::flag::register(signal, Arc::clone(&this.was_signalled)))
                .at("a signal's handler")?;
        }
        Ok(this)
    }

    fn check(&self) -> Result<()> {
        match self.was_signalled.load(Ordering::Relaxed) {
            true => Err(Error::usage("it was interrupted")),
            false => Ok(()),
        }
    }
}

impl Drop for SignalGuard {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::Relaxed);
    }
}

fn nothing_changed(reason: impl std::fmt::Display) -> Error {
    Error::usage(format!("nothing was changed: {reason}"))
}

fn confirm() -> Result<bool> {
    if !io::stdin().is_terminal() {
        let reason = "there is no terminal on which to ask; pass --yes to apply this plan";
        return Err(Error::usage(reason));
    }
    eprint("Apply this plan? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).at("standard input")?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// Writes to standard error, since the report uses standard output. Write errors are ignored, so
/// that a closed log does not stop a plan half way.
fn eprint(text: impl std::fmt::Display) {
    let _ = write!(anstream::stderr(), "{text}");
}
