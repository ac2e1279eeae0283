//! Executing one command: the search of `PATH`, the kernel's checks, and the program's own start.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::outcome::{Launch, Loading, Obstacle, Stake};
use super::state::{Process, Value};
use super::walk::{Caller, Walk};
use super::wrappers::{self, Wrapper};
use crate::native::elf::{ElfError, Machine, Object};
use crate::native::loader::{Loader, Process as LoadedProcess};
use crate::native::program::{Damage, Executable};
use crate::python::inspect::Summaries;
use crate::source::paths;
use crate::stack::survey::assumptions::grant_driver;
use crate::text::quote;

/// What `execvp` searches when `PATH` is unset.
const DEFAULT_PATH: &str = "/bin:/usr/bin";
const SHELLS: [&str; 5] = ["sh", "ash", "bash", "dash", "ksh"];
/// Their languages differ from the one that is modelled.
const OTHER_SHELLS: [&str; 4] = ["csh", "fish", "tcsh", "zsh"];
const LOADING_COST: usize = 2_000;

impl Walk<'_> {
    pub fn execute(&mut self, command: &[Value], mut process: Process, caller: Caller) {
        let Some((name, arguments)) = command.split_first() else { return };
        let Some(name) = name.get().filter(|it| !it.contains('/') || process.locate(it).is_some())
        else {
            return self.unfollowed("a command that is known only at run time", &process);
        };
        let places = places_of(name, &process);
        let is_search_known = name.contains('/') || process.value("PATH").is_known;
        let in_image = |place: &&PathBuf| self.whole.system.source.is_file(place);
        if let Some(file) = places.iter().find(|place| self.system.source.may_run(place)) {
            self.execute_file(file, arguments, process.clone(), caller);
        } else if let Some(file) = places.iter().find(in_image) {
            process.stake = if is_search_known { process.stake } else { Stake::Uncertain };
            self.block(Obstacle::Forbidden(file.clone()), &process);
        } else if paths::file_name(name.as_ref()).starts_with("nvidia-") {
            // The runtime brings NVIDIA's own programs.
        } else if !name.contains('/') && caller == Caller::ShellWithUnknownFunctions
            || !is_search_known && self.is_anywhere(name)
        {
            self.unfollowed(
                &format!("{}, which may be defined at run time", quote(name)),
                &process,
            );
        } else {
            self.absent(name.as_ref(), &places, Obstacle::NoCommand(name.to_owned()), &process);
        }
        self.changes.note_program(&paths::file_name(name.as_ref()), arguments, &process);
    }

    /// The file that `command -v` finds.
    pub fn find_program(&self, name: &str, process: &Process) -> Option<PathBuf> {
        places_of(name, process).into_iter().find(|place| self.system.source.may_run(place))
    }

    /// Checks the file that an interpreter is given, and returns its path if it can be read.
    pub fn find_script(&mut self, name: &Value, process: &Process) -> Option<PathBuf> {
        let Some(path) = name.get().and_then(|name| process.locate(name)) else {
            self.unfollowed("a script that is known only at run time", process);
            return None;
        };
        if !self.whole.system.source.exists(&path) {
            self.absent(
                &path,
                std::slice::from_ref(&path),
                Obstacle::NoFile(path.clone()),
                process,
            );
            return None;
        }
        let obstacle = match Executable::read(&self.whole, &path) {
            Executable::Unknown(_) => return Some(path),
            _ if self.system.source.open(&path).is_err() => Obstacle::Forbidden(path),
            Executable::Damaged(Damage::LfsPointer) => Obstacle::Damaged(path, Damage::LfsPointer),
            _ => return Some(path),
        };
        self.block(obstacle, process);
        None
    }

    fn execute_file(&mut self, file: &Path, arguments: &[Value], process: Process, caller: Caller) {
        self.within_limits(process.variables.len() + arguments.len(), |walk| {
            walk.execute_by_format(file, arguments, process, caller)
        });
    }

    fn execute_by_format(
        &mut self,
        file: &Path,
        arguments: &[Value],
        mut process: Process,
        caller: Caller,
    ) {
        let with_file = |before: Option<String>| {
            let before = before.into_iter().map(Value::known).chain([Value::of_path(Some(file))]);
            before.chain(arguments.iter().cloned()).collect_vec()
        };
        let name = paths::file_name(file);
        match Executable::read(&self.whole, file) {
            Executable::Dynamic(object)
                if self.is_for_this_processor(file, object.machine, &process) =>
            {
                self.load(file, &object, &process);
                self.follow_program(file, arguments, process);
            }
            Executable::Static(machine) if self.is_for_this_processor(file, machine, &process) => {
                self.start.launches.push(self.launch(file, &process));
                self.follow_program(file, arguments, process);
            }
            Executable::Dynamic(_) | Executable::Static(_) => {}
            Executable::Script { interpreter, argument } => {
                let found =
                    process.locate(&interpreter).filter(|it| self.whole.system.source.is_file(it));
                let Some(found) = found else {
                    let places = Vec::from_iter(process.locate(&interpreter));
                    let obstacle = Obstacle::NoInterpreter(file.to_owned(), interpreter.clone());
                    return self.absent(interpreter.as_ref(), &places, obstacle, &process);
                };
                if !self.system.source.may_run(&found) {
                    return self.block(Obstacle::Forbidden(found), &process);
                }
                if Wrapper::named(&name).is_some() {
                    self.execute_file(&found, &[], process.clone(), Caller::Runtime);
                    return self.follow_program(file, arguments, process);
                }
                self.note_launcher(&name, arguments, &process);
                process.script = Some(file.to_owned());
                self.execute_file(&found, &with_file(argument), process, Caller::Runtime);
            }
            Executable::Text if caller == Caller::Runtime => {
                self.block(Obstacle::NoShebang(file.to_owned()), &process);
            }
            Executable::Text => self.start_shell(Path::new("/bin/sh"), &with_file(None), process),
            Executable::Damaged(damage) => {
                // To a shell, an empty file is a script that does nothing, as a hook may be meant to.
                let is_hook = damage == Damage::Elf(ElfError::Empty)
                    && caller != Caller::Runtime
                    && file.extension().is_some_and(|it| it == "sh");
                if !is_hook {
                    self.block(Obstacle::Damaged(file.to_owned(), damage), &process);
                }
            }
            Executable::Unknown(why) => {
                self.unfollowed(&format!("{} ({why})", quote(file)), &process)
            }
        }
    }

    /// Records the obstacle if it is not.
    fn is_for_this_processor(&mut self, file: &Path, machine: Machine, process: &Process) -> bool {
        let fits = self.machine.is_none_or(|own| own == machine);
        if !fits {
            self.block(Obstacle::OtherProcessor(file.to_owned(), machine), process);
        }
        fits
    }

    fn launch(&self, file: &Path, process: &Process) -> Launch {
        Launch {
            path: self.whole.system.tidy(file),
            variables: process.environment(),
            working_dir: process.working_dir.as_ref().unwrap_or(&self.system.working_dir).clone(),
            stake: process.stake,
            loading: Loading::Succeeds,
        }
    }

    fn load(&mut self, file: &Path, object: &Object, process: &Process) {
        let mut launch = self.launch(file, process);
        let loader = object.interpreter.clone().unwrap_or_default();
        // The check of an environment says all that is wrong with its own Python.
        if !is_python(file) && !self.system.source.may_run(&loader) {
            let obstacle = match self.whole.system.source.is_file(&loader) {
                true => Obstacle::Forbidden(loader),
                false => Obstacle::NoInterpreter(file.to_owned(), paths::text(&loader)),
            };
            return self.block(obstacle, process);
        }
        let is_modelled = !paths::file_name(&loader).starts_with("ld-musl");
        let loading = |walk: &mut Self| is_modelled.then(|| walk.loading(&launch, process));
        launch.loading = self.within_limits(LOADING_COST, loading).unwrap_or(Loading::Undecided);
        if launch.loading == Loading::Undecided {
            self.gap(format!("it is not known whether {} finds its libraries", quote(file)));
        }
        self.start.launches.push(launch);
    }

    fn loading(&mut self, launch: &Launch, process: &Process) -> Loading {
        let inspector = self.whole.over(launch.applied_to(self.system), Summaries::default());
        let real = self.system.source.canonicalize(&launch.path).ok();
        let loader = Loader::new(&inspector, real.as_deref());
        let load = grant_driver(LoadedProcess::start(&loader, real.as_deref()).1);
        if load.errors.is_empty() {
            return Loading::Succeeds;
        }
        let missing = load.missing_libraries().unique().map(str::to_owned).collect_vec();
        let is_search_known = !self.changes.has_run_ldconfig
            && ["LD_LIBRARY_PATH", "LD_PRELOAD"].iter().all(|it| process.value(it).is_known);
        let is_certain = match &missing[..] {
            [] => is_search_known && !self.changes.has_installed,
            names => names.iter().any(|name| {
                !self.changes.may_have_added_library(name)
                    && (is_search_known || !self.is_anywhere(name))
            }),
        };
        if is_certain { Loading::Fails(missing) } else { Loading::Undecided }
    }

    /// Goes on into the programs that start what their arguments name.
    fn follow_program(&mut self, file: &Path, arguments: &[Value], mut process: Process) {
        let name = paths::file_name(file);
        if SHELLS.contains(&&*name) {
            self.start_shell(file, arguments, process);
        } else if is_python(file) {
            self.check_python_script(arguments, &process);
        } else if name == "busybox" {
            // Its first argument names one of the programs that are built into it.
            if let Some((applet, rest)) =
                arguments.split_first().filter(|(it, _)| it.text != "busybox")
            {
                self.follow_program(&file.with_file_name(&applet.text), rest, process);
            }
        } else if let Some(wrapper) = Wrapper::named(&name) {
            match wrapper.command(arguments, &mut process) {
                Some(command) => self.execute(&command, process, Caller::Program),
                None => self.unfollowed(
                    &format!("{} with options that are not known", quote(&*name)),
                    &process,
                ),
            }
        } else {
            self.note_launcher(&name, arguments, &process);
        }
    }

    fn note_launcher(&mut self, name: &str, arguments: &[Value], process: &Process) {
        let is_project_tool = wrappers::is_project_tool(name, arguments);
        self.start.uses_project_environment |= is_project_tool;
        let is_other_shell = OTHER_SHELLS.contains(&name) && !arguments.is_empty();
        if is_project_tool || is_other_shell || wrappers::is_launcher(name) {
            self.unfollowed(
                &format!("{}, and what that starts was not followed", quote(name)),
                process,
            );
        }
    }

    fn check_python_script(&mut self, arguments: &[Value], process: &Process) {
        let mut arguments = arguments.iter();
        while let Some(argument) = arguments.next() {
            match argument.text.strip_prefix('-') {
                Some("W" | "X" | "-check-hash-based-pycs") => _ = arguments.next(),
                Some(option) if option.starts_with(['W', 'X']) => {}
                // The code is in an argument, in a module or on standard input.
                Some(options) if options.is_empty() || options.contains(['c', 'm', 'W', 'X']) => {
                    return;
                }
                Some(_) => {}
                None => {
                    let script = self.find_script(argument, process);
                    let folder = script.map(|it| self.whole.system.tidy(paths::folder_of(&it)));
                    return self.start.script_folders.extend(folder);
                }
            }
        }
    }
}

/// Where a command of this name is looked for, in order.
fn places_of(name: &str, process: &Process) -> Vec<PathBuf> {
    if name.contains('/') {
        return Vec::from_iter(process.locate(name));
    }
    let path = process.value("PATH");
    let folders = if path.text.is_empty() { DEFAULT_PATH } else { &path.text };
    folders.split(':').filter_map(|folder| Some(process.locate(folder)?.join(name))).collect()
}

fn is_python(file: &Path) -> bool {
    let name = paths::file_name(file);
    name.trim_end_matches(|c: char| c.is_ascii_digit() || ".t".contains(c)) == "python"
}
