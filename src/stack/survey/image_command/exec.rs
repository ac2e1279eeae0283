//! Simulates executing one command: the `PATH` search, the checks of `execve`, and dynamic loading.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::outcome::{FailureImpact, Launch, LoadOutcome, StartupError};
use super::simulator::{Caller, Simulator};
use super::state::{ProcessState, Value};
use super::wrappers::{self, Wrapper};
use crate::native::elf::{CpuArch, ElfError, Object};
use crate::native::loader::{self, Loader};
use crate::native::program::{Executable, ExecutableError};
use crate::python::inspect::Summaries;
use crate::source::paths;
use crate::stack::survey::assumptions::assume_driver_present;
use crate::text::quote;

/// The folders that `execvp` searches when `PATH` is unset.
const DEFAULT_PATH: &str = "/bin:/usr/bin";
const POSIX_SHELLS: [&str; 5] = ["sh", "ash", "bash", "dash", "ksh"];
/// The shells with other languages, whose scripts are not analysed.
const UNSUPPORTED_SHELLS: [&str; 4] = ["csh", "fish", "tcsh", "zsh"];
/// The budget that one simulation of the dynamic loader uses.
const LOADING_COST: usize = 2_000;

impl Simulator<'_> {
    pub fn execute(&mut self, command: &[Value], mut process: ProcessState, caller: Caller) {
        let Some((name, args)) = command.split_first() else { return };
        let name = name.get().filter(|name| !name.contains('/') || process.resolve(name).is_some());
        let Some(name) = name else {
            return self.record_skipped("a command that is known only at run time", &process);
        };
        let candidates = path_candidates(name, &process);
        let is_search_known = name.contains('/') || process.value("PATH").is_known;
        let in_image = |path: &&PathBuf| self.as_root.system.source.is_file(path);
        if let Some(file) = candidates.iter().find(|path| self.system.source.is_executable(path)) {
            self.execute_file(file, args, process.clone(), caller);
        } else if let Some(file) = candidates.iter().find(in_image) {
            process.impact =
                if is_search_known { process.impact } else { FailureImpact::Uncertain };
            self.record_error(StartupError::PermissionDenied(file.clone()), &process);
        } else if paths::file_name(name.as_ref()).starts_with("nvidia-") {
            // NVIDIA's container runtime mounts `nvidia-smi` and similar tools.
        } else if !name.contains('/') && caller == Caller::ShellWithUnknownFunctions
            || !is_search_known && self.exists_anywhere(name)
        {
            let what = format!("{}, which may be defined at run time", quote(name));
            self.record_skipped(&what, &process);
        } else {
            let error = StartupError::CommandNotFound(name.to_owned());
            self.record_missing(name.as_ref(), &candidates, error, &process);
        }
        self.effects.record_program(&paths::file_name(name.as_ref()), args, &process);
    }

    /// Returns the file that `command -v` finds.
    pub fn find_program(&self, name: &str, process: &ProcessState) -> Option<PathBuf> {
        path_candidates(name, process)
            .into_iter()
            .find(|path| self.system.source.is_executable(path))
    }

    /// Checks the script that is passed to an interpreter, and returns its path if it is readable.
    pub fn find_script(&mut self, name: &Value, process: &ProcessState) -> Option<PathBuf> {
        let Some(path) = name.get().and_then(|name| process.resolve(name)) else {
            self.record_skipped("a script that is known only at run time", process);
            return None;
        };
        if !self.as_root.system.source.exists(&path) {
            self.record_missing_file(&path, process);
            return None;
        }
        let error = match Executable::read(&self.as_root, &path) {
            Executable::Unknown(_) => return Some(path),
            _ if self.system.source.open(&path).is_err() => StartupError::PermissionDenied(path),
            Executable::Damaged(ExecutableError::LfsPointer) => {
                StartupError::Damaged(path, ExecutableError::LfsPointer)
            }
            _ => return Some(path),
        };
        self.record_error(error, process);
        None
    }

    fn execute_file(&mut self, file: &Path, args: &[Value], process: ProcessState, caller: Caller) {
        let cost = process.variables.len() + args.len();
        self.with_budget(cost, |sim| sim.execute_by_format(file, args, process, caller));
    }

    fn execute_by_format(
        &mut self,
        file: &Path,
        args: &[Value],
        mut process: ProcessState,
        caller: Caller,
    ) {
        let interpreter_args = |shebang_arg: Option<String>| {
            let leading =
                shebang_arg.map(Value::known).into_iter().chain([Value::from_path(Some(file))]);
            leading.chain(args.iter().cloned()).collect_vec()
        };
        let name = paths::file_name(file);
        match Executable::read(&self.as_root, file) {
            Executable::Dynamic(object) if self.check_arch(file, object.machine, &process) => {
                self.load(file, &object, &process);
                self.follow_program(file, args, process);
            }
            Executable::Static(arch) if self.check_arch(file, arch, &process) => {
                self.start.launches.push(self.new_launch(file, &process));
                self.follow_program(file, args, process);
            }
            Executable::Dynamic(_) | Executable::Static(_) => {}
            Executable::Script { interpreter, argument } => {
                let found = process
                    .resolve(&interpreter)
                    .filter(|path| self.as_root.system.source.is_file(path));
                let Some(found) = found else {
                    let candidates = Vec::from_iter(process.resolve(&interpreter));
                    let error = StartupError::NoInterpreter(file.to_owned(), interpreter.clone());
                    return self.record_missing(interpreter.as_ref(), &candidates, error, &process);
                };
                if !self.system.source.is_executable(&found) {
                    return self.record_error(StartupError::PermissionDenied(found), &process);
                }
                if Wrapper::from_name(&name).is_some() {
                    self.execute_file(&found, &[], process.clone(), Caller::Runtime);
                    return self.follow_program(file, args, process);
                }
                self.record_launcher(&name, args, &process);
                process.script = Some(file.to_owned());
                self.execute_file(&found, &interpreter_args(argument), process, Caller::Runtime);
            }
            Executable::Text if caller == Caller::Runtime => {
                self.record_error(StartupError::NoShebang(file.to_owned()), &process);
            }
            Executable::Text => {
                self.start_shell(Path::new("/bin/sh"), &interpreter_args(None), process)
            }
            Executable::Damaged(damage) => {
                // A shell runs an empty file as a no-op, so an empty `.sh` hook may be intended.
                let is_empty_hook = damage == ExecutableError::Elf(ElfError::Empty)
                    && caller != Caller::Runtime
                    && file.extension().is_some_and(|ext| ext == "sh");
                if !is_empty_hook {
                    self.record_error(StartupError::Damaged(file.to_owned(), damage), &process);
                }
            }
            Executable::Unknown(why) => {
                self.record_skipped(&format!("{} ({why})", quote(file)), &process)
            }
        }
    }

    /// Returns whether `arch` is the image's architecture, and records an error otherwise.
    fn check_arch(&mut self, file: &Path, arch: CpuArch, process: &ProcessState) -> bool {
        let fits = self.arch.is_none_or(|own| own == arch);
        if !fits {
            self.record_error(StartupError::ArchMismatch(file.to_owned(), arch), process);
        }
        fits
    }

    fn new_launch(&self, file: &Path, process: &ProcessState) -> Launch {
        Launch {
            path: self.as_root.system.normalise(file),
            variables: process.environment(),
            working_dir: process.working_dir.as_ref().unwrap_or(&self.system.working_dir).clone(),
            impact: process.impact,
            load_outcome: LoadOutcome::Succeeds,
        }
    }

    fn load(&mut self, file: &Path, object: &Object, process: &ProcessState) {
        let mut launch = self.new_launch(file, process);
        let loader = object.interpreter.clone().unwrap_or_default();
        // Skip Python, since the environment checks already report a broken interpreter.
        if !is_python(file) && !self.system.source.is_executable(&loader) {
            let error = match self.as_root.system.source.is_file(&loader) {
                true => StartupError::PermissionDenied(loader),
                false => StartupError::NoInterpreter(file.to_owned(), paths::text(&loader)),
            };
            return self.record_error(error, process);
        }
        let is_glibc = !paths::file_name(&loader).starts_with("ld-musl");
        let loading = |sim: &mut Self| is_glibc.then(|| sim.simulate_load(&launch, process));
        launch.load_outcome =
            self.with_budget(LOADING_COST, loading).unwrap_or(LoadOutcome::Unknown);
        if launch.load_outcome == LoadOutcome::Unknown {
            self.record_gap(format!(
                "could not determine whether {} finds its libraries",
                quote(file)
            ));
        }
        self.start.launches.push(launch);
    }

    fn simulate_load(&mut self, launch: &Launch, process: &ProcessState) -> LoadOutcome {
        let inspector =
            self.as_root.with_system(launch.applied_to(self.system), Summaries::default());
        let real = self.system.source.canonicalize(&launch.path).ok();
        let loader = Loader::new(&inspector, real.as_deref());
        let (_, load) = loader::SimulatedProcess::start(&loader, real.as_deref());
        let load = assume_driver_present(load);
        if load.errors.is_empty() {
            return LoadOutcome::Succeeds;
        }
        let missing = load.missing_libraries().unique().map(str::to_owned).collect_vec();
        let is_search_known = !self.effects.has_run_ldconfig
            && ["LD_LIBRARY_PATH", "LD_PRELOAD"].iter().all(|name| process.value(name).is_known);
        let is_certain = match &missing[..] {
            [] => is_search_known && !self.effects.has_installed_packages,
            names => names.iter().any(|name| {
                !self.effects.may_have_added_library(name)
                    && (is_search_known || !self.exists_anywhere(name))
            }),
        };
        if is_certain { LoadOutcome::Fails(missing) } else { LoadOutcome::Unknown }
    }

    /// Simulates the command that a shell, Python, busybox or a wrapper such as `env` would run.
    fn follow_program(&mut self, file: &Path, args: &[Value], mut process: ProcessState) {
        let name = paths::file_name(file);
        if POSIX_SHELLS.contains(&&*name) {
            self.start_shell(file, args, process);
        } else if is_python(file) {
            self.check_python_script(args, &process);
        } else if name == "busybox" {
            // The first argument of busybox is the name of an applet.
            if let [applet, rest @ ..] = args
                && applet.text != "busybox"
            {
                self.follow_program(&file.with_file_name(&applet.text), rest, process);
            }
        } else if let Some(wrapper) = Wrapper::from_name(&name) {
            if let Some(command) = wrapper.command(args, &mut process) {
                return self.execute(&command, process, Caller::Program);
            }
            self.record_skipped(&format!("{} with unrecognised options", quote(&*name)), &process);
        } else {
            self.record_launcher(&name, args, &process);
        }
    }

    fn record_launcher(&mut self, name: &str, args: &[Value], process: &ProcessState) {
        let is_project_runner = wrappers::is_project_runner(name, args);
        self.start.uses_project_environment |= is_project_runner;
        let is_other_shell = UNSUPPORTED_SHELLS.contains(&name) && !args.is_empty();
        if is_project_runner || is_other_shell || wrappers::LAUNCHERS.contains(&name) {
            let what = format!("{}, whose subprocesses were not checked", quote(name));
            self.record_skipped(&what, process);
        }
    }

    fn check_python_script(&mut self, args: &[Value], process: &ProcessState) {
        let mut args = args.iter();
        while let Some(argument) = args.next() {
            match argument.text.strip_prefix('-') {
                Some("W" | "X" | "-check-hash-based-pycs") => _ = args.next(),
                Some(option) if option.starts_with(['W', 'X']) => {}
                // With `-c`, `-m` or `-`, there is no script file to check.
                Some(options) if options.is_empty() || options.contains(['c', 'm', 'W', 'X']) => {
                    return;
                }
                Some(_) => {}
                None => {
                    let script = self.find_script(argument, process);
                    let folder =
                        script.map(|path| self.as_root.system.normalise(paths::parent(&path)));
                    return self.start.script_folders.extend(folder);
                }
            }
        }
    }
}

/// Returns the paths at which the command `name` is looked for, in order.
fn path_candidates(name: &str, process: &ProcessState) -> Vec<PathBuf> {
    if name.contains('/') {
        return Vec::from_iter(process.resolve(name));
    }
    let path = process.value("PATH");
    let folders = if path.text.is_empty() { DEFAULT_PATH } else { &path.text };
    folders.split(':').filter_map(|folder| Some(process.resolve(folder)?.join(name))).collect()
}

/// Accepts names such as `python`, `python3.13` and the free-threaded `python3.13t`.
fn is_python(file: &Path) -> bool {
    let name = paths::file_name(file);
    name.trim_end_matches(|c: char| c.is_ascii_digit() || ".t".contains(c)) == "python"
}
