//! Carries a plan out: shows it, asks, saves the way back, edits the files and runs the installers.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::DecimalBytes;
use itertools::Itertools;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::guard::Guard;
use super::installing::Installers;
use super::subject::Subject;
use super::undo::{self, Undo};
use crate::error::{AtPath, Error, Result};
use crate::fix::{Applied, PackageChange, Plan};
use crate::python::Environment;
use crate::report::format::PlanText;
use crate::report::plan::Proposed;
use crate::source::{Edit, paths};
use crate::stack::world::World;
use crate::text::{printable, quote};

const SIGNALS: [i32; 3] = [SIGINT, SIGTERM, SIGHUP];

/// Gives the subject as the plan leaves it, or `None` if nothing was run. `reopen` reads it again.
pub fn carry_out(
    proposed: &mut Proposed,
    subject: &Subject,
    has_consent: bool,
    reopen: impl Fn() -> Result<Subject>,
) -> Result<Option<Subject>> {
    let installers = Installers::of(proposed, subject);
    let left = installers.left.clone();
    if installers.commands.is_empty() && proposed.edits.is_empty() {
        proposed.plan.applied = Some(Applied { left, undo: None });
        return Ok(None);
    }
    say(PlanText { plan: &proposed.plan, verbose: false });
    if let Some(reason) = &proposed.refusal {
        return Err(nothing_changed(reason));
    }
    for caveat in undo::caveats(proposed, subject) {
        say(format_args!("warning: {}\n", printable(&caveat)));
    }
    if !has_consent && !ask()? {
        return Ok(None);
    }

    let guard = Guard::lock(subject, |folder| {
        say(format_args!(
            "Waiting for another run to finish with {}\n",
            printable(&paths::text(folder))
        ));
    })?;
    guard.require_unchanged(subject).map_err(nothing_changed)?;
    let undo = Undo::save(proposed, subject, &guard.folders).map_err(|error| {
        nothing_changed(format_args!("what undoes the plan could not be saved: {error}"))
    })?;
    let interruption = Interruption::catch()?;
    if let Err(error) = prepare(&proposed.edits, &installers, &interruption, &undo)? {
        undo.discard();
        return Err(nothing_changed(error));
    }
    if undo.backup.bytes > 0 {
        let folder = printable(&paths::text(paths::folder_of(&undo.script))).into_owned();
        let size = DecimalBytes(undo.backup.bytes);
        say(format_args!("{size} of old files are kept in {folder}, until you delete it.\n"));
    }
    let outcome = install(&installers, &interruption);

    // Also after a failure, so that the script knows what the installers got done.
    let world = subject.current_world().unwrap_or_default();
    let after = world.as_ref().map(World::installed);
    if let Some(after) = after {
        let unlisted = unlisted_changes(&proposed.plan, subject.world().installed(), after);
        let notes = unlisted.iter().map(|it| format!("the installer also changed {}", it.package));
        proposed.plan.unverified.extend(notes);
        proposed.plan.changes.extend(unlisted);
    }
    let written = undo.write(proposed, subject, after);
    outcome.and(written).map_err(|error| undo.way_back(error))?;
    drop(interruption);

    proposed.plan.applied = Some(Applied { left, undo: Some(paths::text(&undo.script)) });
    reopen().map(Some).map_err(|error| unchecked(&proposed.plan, &error))
}

fn install(installers: &Installers, interruption: &Interruption) -> Result<()> {
    installers.commands.iter().try_for_each(|(tool, invocation)| {
        say(format_args!("$ {}\n", printable(&invocation.to_string())));
        let outcome =
            installers.run(*tool, invocation).unwrap_or_else(|error| Err(error.to_string()));
        let outcome = interruption.check().map_err(|error| error.to_string()).and(outcome);
        outcome.map_err(|why| Error::usage(format!("the plan stopped at `{invocation}`: {why}")))
    })
}

/// The error for a plan whose result could not be checked.
pub fn unchecked(plan: &Plan, error: &Error) -> Error {
    let script = plan.applied.iter().filter_map(|it| it.undo.as_ref()).map(quote).join("");
    Error::usage(format!(
        "the plan was applied, and its result could not be checked: {error}\nTo undo it: bash {script}"
    ))
}

/// Writes the edits, and has the installers try their part. The inner error comes once the files are
/// back as they were.
fn prepare(
    edits: &[Edit],
    installers: &Installers,
    interruption: &Interruption,
    undo: &Undo,
) -> Result<Result<()>> {
    let mut written = Vec::new();
    let outcome = edits
        .iter()
        .try_for_each(|edit| edit.write().map(|()| written.push(edit)))
        .and_then(|()| interruption.check().and(installers.dry_run()))
        .and_then(|()| interruption.check());
    if outcome.is_err() {
        written
            .iter()
            .try_for_each(|edit| edit.reversed().write())
            .map_err(|error| undo.way_back(error))?;
    }
    Ok(outcome)
}

/// What an installer changed beyond the plan. conda's solver may, since nothing can be tried on it.
fn unlisted_changes(plan: &Plan, before: &Environment, after: &Environment) -> Vec<PackageChange> {
    let names = before.packages.iter().chain(after.packages.iter()).map(|it| &it.name).unique();
    let unlisted = names.filter(|name| plan.changes.iter().all(|it| it.package != **name));
    let changes = unlisted.map(|name| {
        let [from, to] = [before, after].map(|it| Some(it.packages.get(name)?.version.clone()));
        PackageChange {
            package: name.clone(),
            from,
            to,
            why: "the installer changed it".into(),
            is_implied: true,
        }
    });
    changes.filter(|change| change.from != change.to).collect()
}

/// An interruption reaches the installer too. While this lives, the process outlasts the signal, to
/// say how to go back.
struct Interruption {
    has_come: Arc<AtomicBool>,
    is_over: Arc<AtomicBool>,
}

impl Interruption {
    fn catch() -> Result<Self> {
        let this = Self { has_come: Arc::default(), is_over: Arc::default() };
        for signal in SIGNALS {
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&this.is_over))
                .and_then(|_| signal_hook::flag::register(signal, Arc::clone(&this.has_come)))
                .at("a signal's handler")?;
        }
        Ok(this)
    }

    fn check(&self) -> Result<()> {
        match self.has_come.load(Ordering::Relaxed) {
            true => Err(Error::usage("it was interrupted")),
            false => Ok(()),
        }
    }
}

impl Drop for Interruption {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
    }
}

fn nothing_changed(reason: impl std::fmt::Display) -> Error {
    Error::usage(format!("nothing was changed: {reason}"))
}

fn ask() -> Result<bool> {
    if !io::stdin().is_terminal() {
        return Err(Error::usage(
            "there is no terminal on which to ask; pass --yes to apply this plan",
        ));
    }
    say("Apply this plan? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).at("standard input")?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// Writes to standard error, since standard output is the report's. A closed log is no reason to
/// stop half way.
fn say(text: impl std::fmt::Display) {
    let _ = write!(anstream::stderr(), "{text}");
}
