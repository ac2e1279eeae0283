//! Runs the simulation of an image's command, records its results and limits its work.

use std::path::{Path, PathBuf};

use super::mentions;
use super::outcome::{CommandAnalysis, FailedCommand, FailureImpact, StartupError};
use super::side_effects::SideEffects;
use super::state::{ProcessState, Value};
use crate::native::elf::CpuArch;
use crate::python::inspect::Inspector;
use crate::source::image::{Image, ImageRuntime};
use crate::source::{FileKind, System};
use crate::text::quote;

/// The limit on work, in units of about one variable copy. Real commands take a few thousand.
const BUDGET: usize = 2_000_000;
/// The limit on the nesting of statements, functions and programs, all counted together.
const MAX_DEPTH: usize = 100;

/// Simulates an image's command. `exec.rs` models the kernel, and `shell.rs`, `builtins.rs` and
/// `expansion.rs` model the shell.
pub struct Simulator<'a> {
    /// The image as its user sees it.
    pub system: &'a System,
    /// The image as root sees it.
    pub as_root: Inspector,
    pub arch: Option<CpuArch>,
    pub effects: SideEffects,
    pub start: CommandAnalysis,
    budget: usize,
    depth: usize,
}

/// The caller of `execve`, which decides what happens if the kernel refuses a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// The container runtime, or the kernel itself for a `#!` line. Neither has a fallback.
    Runtime,
    /// A shell or `execvp`, both of which then run the file as a shell script.
    Program,
    /// A shell that may have a function of that name.
    ShellWithUnknownFunctions,
}

pub fn simulate(image: &Image) -> CommandAnalysis {
    let mut sim = Simulator::new(&image.system, &image.as_root);
    sim.arch = CpuArch::from_image_platform(&image.platform);
    sim.effects.volumes = image.volumes.clone();
    // Apptainer and enroot mount the caller's own folders, which may hold anything.
    let impact = if image.runtime == ImageRuntime::Oci {
        FailureImpact::Fatal
    } else {
        FailureImpact::Uncertain
    };
    if !image.user.1 {
        sim.start.failures.push(FailedCommand {
            error: StartupError::UnknownUser,
            impact,
            script: None,
        });
    }
    let process = ProcessState::new(&image.system.variables, &image.system.working_dir, impact);
    // `ENTRYPOINT [""]` is how a Dockerfile clears the entry point of its base image.
    let command = image.command.iter().skip_while(|arg| arg.is_empty()).map(Value::known);
    sim.execute(&command.collect::<Vec<_>>(), process, Caller::Runtime);
    mentions::add(&image.as_root, &image.command, &mut sim.start);
    sim.start
}

/// Simulates `sh -c TEXT` in an empty file system.
#[cfg(any(test, fuzzing))]
pub fn simulate_script(text: &str) -> CommandAnalysis {
    let system = System::from_source(crate::source::Source::empty());
    let process = ProcessState::new(&system.variables, &system.working_dir, FailureImpact::Fatal);
    let mut sim = Simulator::new(&system, &system);
    sim.start_shell(Path::new("/bin/sh"), &["-c", text].map(Value::known), process);
    sim.start
}

impl<'a> Simulator<'a> {
    fn new(system: &'a System, as_root: &System) -> Self {
        Self {
            system,
            as_root: Inspector::new(as_root.clone()),
            arch: None,
            effects: SideEffects::default(),
            start: CommandAnalysis::default(),
            budget: BUDGET,
            depth: 0,
        }
    }

    /// Runs `step` and charges `cost` to the budget. Returns the default once a limit is reached.
    pub fn with_budget<T: Default>(&mut self, cost: usize, step: impl FnOnce(&mut Self) -> T) -> T {
        self.budget = self.budget.saturating_sub(cost);
        if self.budget == 0 || self.depth == MAX_DEPTH {
            self.budget = 0;
            self.record_gap("its scripts are too long or too deeply nested to be fully checked");
            return T::default();
        }
        self.depth += 1;
        let result = step(self);
        self.depth -= 1;
        result
    }

    pub fn record_gap(&mut self, reason: impl Into<String>) {
        let reason = reason.into();
        if !self.start.gaps.contains(&reason) {
            self.start.gaps.push(reason);
        }
    }

    /// Records that a script runs `what`, which was not simulated and may have created any file.
    pub fn record_skipped(&mut self, what: &str, process: &ProcessState) {
        let place = process.script.as_ref().map_or("its command".into(), quote);
        self.record_gap(format!("{place} runs {what}"));
        self.effects.may_have_created_anything = true;
    }

    /// Records an error, unless an earlier command may have removed its cause.
    pub fn record_error(&mut self, error: StartupError, process: &ProcessState) {
        let is_stale = match &error {
            StartupError::PermissionDenied(file) => self.effects.may_have_changed_access(file),
            other => other.file().is_some_and(|file| self.effects.may_have_written(file)),
        };
        if let Some(file) = error.file().filter(|_| is_stale) {
            return self.record_gap(format!("an earlier command may change {}", quote(file)));
        }
        let blocked =
            FailedCommand { error, impact: process.impact, script: process.script.clone() };
        if !self.start.failures.contains(&blocked) {
            self.start.failures.push(blocked);
        }
    }

    pub fn record_missing_file(&mut self, path: &Path, process: &ProcessState) {
        self.record_missing(
            path,
            &[path.to_owned()],
            StartupError::FileNotFound(path.to_owned()),
            process,
        );
    }

    /// Records that none of `candidates` exists. Scripts often try a tool that may not be
    /// installed, so this is an error only if the command is certain to run.
    pub fn record_missing(
        &mut self,
        name: &Path,
        candidates: &[PathBuf],
        error: StartupError,
        process: &ProcessState,
    ) {
        if process.impact == FailureImpact::Uncertain {
            self.record_gap(format!("{} is not in the image, and may not be needed", quote(name)));
        } else if candidates.iter().any(|path| self.effects.may_have_created(path)) {
            self.record_gap(format!(
                "{} is not in the image, and may be added at startup",
                quote(name)
            ));
        } else {
            self.record_error(error, process);
        }
    }

    /// Returns whether any folder has a file of this name. If not, no search path can find it.
    pub fn exists_anywhere(&mut self, name: &str) -> bool {
        const COST: usize = 20_000;
        let search = |sim: &mut Self| {
            let mut pending = vec![PathBuf::from("/")];
            while let Some(folder) = pending.pop() {
                for entry in sim.as_root.system.source.read_dir(&folder).unwrap_or_default() {
                    match entry.kind {
                        FileKind::Directory => pending.push(folder.join(entry.name)),
                        _ if entry.name == name => return Some(true),
                        _ => {}
                    }
                }
            }
            Some(false)
        };
        self.with_budget(COST, search).unwrap_or(true)
    }
}
