//! The record that is kept while a command is followed, and the limits on that work.

use std::path::{Path, PathBuf};

use super::changes::Changes;
use super::mentions;
use super::outcome::{Blocked, Obstacle, Stake, Start};
use super::state::{Process, Value};
use crate::native::elf::Machine;
use crate::python::inspect::Inspector;
use crate::source::image::{Image, Runtime};
use crate::source::{Kind, System};
use crate::text::quote;

/// One unit is about the cost of copying a variable. Real commands take a few thousand.
const BUDGET: usize = 2_000_000;
/// How deep statements, functions and programs may nest, all counted together.
const MAX_DEPTH: usize = 100;

/// Its methods that follow the kernel are in `exec.rs`, and those that follow a shell in `shell.rs`,
/// `builtins.rs` and `expansion.rs`.
pub struct Walk<'a> {
    /// The image as its user sees it.
    pub system: &'a System,
    /// The image as root sees it.
    pub whole: Inspector,
    pub machine: Option<Machine>,
    pub changes: Changes,
    pub start: Start,
    budget: usize,
    depth: usize,
}

/// Who asks the kernel to execute a file, which decides what happens when it refuses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Runtime,
    /// A shell or `execvp`, both of which then run the file as a shell script.
    Program,
    /// A shell that may have a function of that name.
    ShellWithUnknownFunctions,
}

pub fn follow(image: &Image) -> Start {
    let mut walk = Walk::new(&image.system, &image.whole);
    walk.machine = Machine::of_image_platform(&image.platform);
    walk.changes.volumes = image.volumes.clone();
    // Apptainer and enroot mount the caller's own folders, which may hold anything.
    let stake = if image.runtime == Runtime::Oci { Stake::Fatal } else { Stake::Uncertain };
    if !image.user.1 {
        walk.start.blocked.push(Blocked { obstacle: Obstacle::UnknownUser, stake, script: None });
    }
    walk.run_command(&image.command, stake);
    mentions::add(&image.whole, &image.command, &mut walk.start);
    walk.start
}

/// Follows a script that a shell is given, in a tree that holds nothing else.
#[cfg(any(test, fuzzing))]
pub fn follow_script(text: &str) -> Start {
    let system = System::bare(crate::source::Source::empty());
    let process = Process::new(&system.variables, &system.working_dir, Stake::Fatal);
    let mut walk = Walk::new(&system, &system);
    walk.start_shell(Path::new("/bin/sh"), &["-c", text].map(Value::known), process);
    walk.start
}

impl<'a> Walk<'a> {
    fn new(system: &'a System, whole: &System) -> Self {
        Self {
            system,
            whole: Inspector::new(whole.clone()),
            machine: None,
            changes: Changes::default(),
            start: Start::default(),
            budget: BUDGET,
            depth: 0,
        }
    }

    fn run_command(&mut self, command: &[String], stake: Stake) {
        let process = Process::new(&self.system.variables, &self.system.working_dir, stake);
        // `ENTRYPOINT [""]` is how a Dockerfile clears the one of its base image.
        let command = command.iter().skip_while(|word| word.is_empty()).map(Value::known);
        self.execute(&command.collect::<Vec<_>>(), process, Caller::Runtime);
    }

    /// Does a step of the work that costs this much, unless a limit has been reached.
    pub fn within_limits<T: Default>(
        &mut self,
        cost: usize,
        step: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.budget = self.budget.saturating_sub(cost);
        if self.budget == 0 || self.depth == MAX_DEPTH {
            self.budget = 0;
            self.gap("its scripts are too long or too deeply nested to be followed to the end");
            return T::default();
        }
        self.depth += 1;
        let result = step(self);
        self.depth -= 1;
        result
    }

    pub fn gap(&mut self, reason: impl Into<String>) {
        let reason = reason.into();
        if !self.start.gaps.contains(&reason) {
            self.start.gaps.push(reason);
        }
    }

    /// Notes something that a script runs and that was not followed. It may have created any file.
    pub fn unfollowed(&mut self, what: &str, process: &Process) {
        let place = process.script.as_ref().map_or("its command".into(), quote);
        self.gap(format!("{place} runs {what}"));
        self.changes.may_have_created_anything = true;
    }

    /// Records an obstacle, unless an earlier command may have removed it.
    pub fn block(&mut self, obstacle: Obstacle, process: &Process) {
        let is_stale = match &obstacle {
            Obstacle::Forbidden(file) => self.changes.may_have_opened(file),
            other => other.file().is_some_and(|file| self.changes.may_have_written(file)),
        };
        if let Some(file) = obstacle.file().filter(|_| is_stale) {
            return self.gap(format!("an earlier command may change {}", quote(file)));
        }
        let blocked = Blocked { obstacle, stake: process.stake, script: process.script.clone() };
        if !self.start.blocked.contains(&blocked) {
            self.start.blocked.push(blocked);
        }
    }

    /// Records that none of `places` exists. Scripts often try a tool that may not be installed, so
    /// that is an obstacle only where the command surely runs.
    pub fn absent(
        &mut self,
        name: &Path,
        places: &[PathBuf],
        obstacle: Obstacle,
        process: &Process,
    ) {
        if process.stake == Stake::Uncertain {
            self.gap(format!("{} is not in the image, and may not be needed", quote(name)));
        } else if places.iter().any(|place| self.changes.may_have_created(place)) {
            self.gap(format!("{} is not in the image, and may be added as it starts", quote(name)));
        } else {
            self.block(obstacle, process);
        }
    }

    /// Whether any folder has a file of this name. If none has, no search path can lead to it.
    pub fn is_anywhere(&mut self, name: &str) -> bool {
        const COST: usize = 20_000;
        let search = |walk: &mut Self| {
            let mut pending = vec![PathBuf::from("/")];
            while let Some(folder) = pending.pop() {
                for entry in walk.whole.system.source.read_dir(&folder).unwrap_or_default() {
                    match entry.kind {
                        Kind::Directory => pending.push(folder.join(entry.name)),
                        _ if entry.name == name => return Some(true),
                        _ => {}
                    }
                }
            }
            Some(false)
        };
        self.within_limits(COST, search).unwrap_or(true)
    }
}
