//! Simulates starting the interpreter and running `import torch`. All other files are loaded in one
//! of these two states.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::assumptions::assume_driver_present;
use super::imports::ImportClosures;
use crate::error::{Error, Result};
use crate::native::ObjectReader;
use crate::native::loader::{Library, Load, Loader, SimulatedProcess, SymbolScope};
use crate::python::inspect::Inspector;
use crate::python::torch::{Preload, Preloads, TorchBuild};
use crate::python::{Environment, NativeFile};
use crate::source::paths;
use crate::version::Version;

/// The interpreter as it starts, and after `import torch`.
#[derive(Debug)]
pub struct Startup<'a> {
    pub interpreter: SimulatedProcess<'a>,
    pub interpreter_load: Load,
    pub torch: Option<ImportedTorch<'a>>,
    /// The path and startup load of a native program, which is checked like any other file's load.
    program: Option<(PathBuf, Load)>,
}

/// The interpreter after `import torch`.
#[derive(Debug)]
pub struct ImportedTorch<'a> {
    pub build: TorchBuild,
    pub process: SimulatedProcess<'a>,
    /// The path and load of each file that the import requires.
    pub loads: Vec<(PathBuf, Load)>,
    /// Whether torch preloads libraries in a way that could not be analysed.
    pub has_unknown_preloads: bool,
}

/// A file that loads in one order of imports, and fails in the other.
#[derive(Debug, Clone)]
pub struct WrongOrder {
    /// Whether the file fails before `import torch`, as opposed to after it.
    pub needs_torch_first: bool,
    pub failed: Load,
}

/// Returns the model of the dynamic loader that an environment's interpreter uses.
pub fn loader_for<'a>(inspector: &'a Inspector, environment: &Environment) -> Result<Loader<'a>> {
    let installation = &environment.installation;
    // Without a base system, take the architecture that most of the files are built for.
    let typical_file = || {
        let files = environment.files.iter().map(|file| file.path.as_path());
        let parsed = files.filter_map(|path| Some((inspector.object(path).ok()?.1.machine, path)));
        let by_machine = parsed.into_group_map().into_values();
        Some(by_machine.max_by_key(|files| (files.len(), files[0]))?[0])
    };
    let executable = installation.executable();
    let has_system = inspector.system.source.exists("/etc") || executable.is_some();
    let loader = Loader::new(inspector, if has_system { executable } else { typical_file() });
    if paths::file_name(&loader.config.path).starts_with("ld-musl") {
        let path = installation.program().unwrap_or(&installation.prefix);
        let kind = if installation.program().is_some() { "program" } else { "Python" };
        let message = format!("this {kind} uses musl, and stackcheck models glibc's loader only");
        return Err(Error::invalid(path, message));
    }
    Ok(loader)
}

/// Returns the path of `_ctypes` if startup should load it. Packages open their libraries through
/// that module, and a copied interpreter may lack the libffi that it needs.
fn needed_ctypes(
    inspector: &Inspector,
    interpreter: &SimulatedProcess,
    environment: &Environment,
) -> Option<PathBuf> {
    let installation = &environment.installation;
    let pattern = format!("lib/{}/lib-dynload/_ctypes.*.so", installation.versioned_name()?);
    let module = inspector.system.source.glob(&installation.base_prefix, &pattern).pop()?;
    let fails = || !interpreter.clone().dlopen(&module, None, SymbolScope::Local).errors.is_empty();
    let is_imported = || {
        let closures = ImportClosures::new(inspector, environment);
        let mut all = environment.packages.iter().flat_map(|package| closures.of_package(package));
        all.any(|closure| closure.imports("ctypes"))
    };
    // Scanning every package is expensive, so it is done only after a failure.
    (environment.torch.is_some() || fails() && is_imported()).then_some(module)
}

impl<'a> Startup<'a> {
    pub fn run(inspector: &Inspector, loader: &'a Loader<'a>, environment: &Environment) -> Self {
        // Parse the files in parallel first, since a load would parse them one at a time.
        let files = environment.files.par_iter().with_max_len(4);
        files.for_each(|file| drop(loader.reader.object(&file.path)));

        let installation = &environment.installation;
        let (mut interpreter, mut interpreter_load) =
            SimulatedProcess::start(loader, installation.executable());
        if let Some(module) = needed_ctypes(inspector, &interpreter, environment) {
            let Load { group, errors } = interpreter.dlopen(module, None, SymbolScope::Local);
            interpreter_load.group.extend(group);
            interpreter_load.errors.extend(errors);
        }
        let torch = environment.torch.as_ref().map(|(folder, build)| {
            ImportedTorch::import(inspector, folder, build, &interpreter, environment)
        });
        let program = installation.program().map(|path| {
            // The kernel refuses a program whose loader is not there.
            let itself = interpreter.clone().dlopen(&loader.config.path, None, SymbolScope::Local);
            interpreter_load.errors.extend(itself.errors);
            (path.to_owned(), std::mem::take(&mut interpreter_load))
        });
        Self { interpreter, interpreter_load, torch, program }
    }

    /// Returns the path and load of each file that startup requires.
    pub fn loads(&self) -> impl Iterator<Item = &(PathBuf, Load)> {
        self.program.iter().chain(self.torch.iter().flat_map(|torch| &torch.loads))
    }

    /// Tries a load before and after `import torch`, and returns the one that works, if any does.
    pub fn load_in_either_order(
        &self,
        load_in: impl Fn(&SimulatedProcess) -> Load,
    ) -> (Load, Option<WrongOrder>) {
        let alone = load_in(&self.interpreter);
        let Some(ImportedTorch { process, .. }) = &self.torch else { return (alone, None) };
        let is_shadowed_by_torch = |library: &Arc<Library>| {
            let mut preloaded = library.needed().filter_map(|name| process.loaded(name));
            preloaded.any(|from_torch| alone.group.iter().all(|own| own.id != from_torch.id))
        };
        if alone.errors.is_empty() && !alone.group.iter().any(is_shadowed_by_torch) {
            return (alone, None);
        }
        let after_torch = load_in(process);
        let wrong_order =
            |needs_torch_first, failed| Some(WrongOrder { needs_torch_first, failed });
        match (alone.errors.is_empty(), after_torch.errors.is_empty()) {
            (true, true) => (alone, None),
            (true, false) => (alone, wrong_order(false, after_torch)),
            (false, true) => (after_torch, wrong_order(true, alone)),
            (false, false) => (after_torch, None),
        }
    }

    /// Returns the process after `import torch` or, without torch, the fresh interpreter.
    pub fn after_torch_import(&self) -> &SimulatedProcess<'a> {
        self.torch.as_ref().map_or(&self.interpreter, |torch| &torch.process)
    }
}

impl<'a> ImportedTorch<'a> {
    fn import(
        inspector: &Inspector,
        folder: &Path,
        build: &TorchBuild,
        interpreter: &SimulatedProcess<'a>,
        environment: &Environment,
    ) -> Self {
        let (build, process) = (build.clone(), interpreter.clone());
        let mut torch = Self { build, process, loads: Vec::new(), has_unknown_preloads: false };
        let global_deps = folder.join("lib/libtorch_global_deps.so");
        if interpreter.loader.system.source.exists(&global_deps) {
            let module = inspector.module(&folder.join("__init__.py"));
            let preloads = module.and_then(|module| module.torch_preloads());
            torch.has_unknown_preloads = preloads.is_none() && torch.build.cuda.is_some();
            let preloads = preloads.unwrap_or_default();
            let load = torch.load_global_deps(&global_deps, &preloads, environment);
            torch.loads.push((global_deps, load));
        }
        let python = environment.installation.module_tag();
        let is_core = |file: &&NativeFile| {
            let tags = file.interpreter_tag().zip(python.as_deref());
            file.package_folder == folder
                && file.module() == "torch._C"
                && tags.is_none_or(|(tag, own)| tag == own)
        };
        if let Some(core) = environment.files.iter().find(is_core) {
            let load = torch.process.dlopen(&core.path, None, SymbolScope::Local);
            torch.loads.push((core.path.clone(), load));
        }
        torch
    }

    fn load_global_deps(
        &mut self,
        path: &Path,
        preloads: &Preloads,
        environment: &Environment,
    ) -> Load {
        let load = self.try_open(path, SymbolScope::Global);
        let Some(error) = load.errors.first() else {
            let is_guard =
                |library: &Arc<Library>| paths::text(&library.path).contains(&preloads.guard);
            if self.process.libraries().any(is_guard) {
                self.preload(&preloads.after_success, environment);
            }
            return load;
        };
        // torch falls back only when the loader's message names one of the libraries on its list.
        let failing_library = error.object.iter().map(|library| library.name());
        let message =
            failing_library.chain(load.missing_libraries().take(1).map(str::to_owned)).join(" ");
        let is_named = |preload: &Preload| message.contains(paths::library_stem(&preload.pattern));
        if preloads.after_failure.iter().any(is_named) {
            let before = self.process.clone();
            if !self.preload(&preloads.after_failure, environment) {
                self.process = before;
            }
        }
        self.process.dlopen(path, None, SymbolScope::Global)
    }

    /// Preloads each library in `list`. Returns `false` where torch would raise an exception.
    fn preload(&mut self, list: &[Preload], environment: &Environment) -> bool {
        let source = &self.process.loader.system.source;
        let major = self.build.cuda.map(Version::major).unwrap_or_default();
        list.iter().all(|Preload { folder, pattern, required }| {
            let folders = [format!("nvidia/{folder}"), format!("nvidia/cu{major}"), folder.clone()];
            let patterns = folders.map(|folder| format!("{folder}/lib/{pattern}"));
            let in_root = |root| patterns.iter().flat_map(|glob| source.glob(root, glob)).next();
            match environment.import_path.iter().find_map(in_root) {
                Some(path) => self.try_open(&path, SymbolScope::Local).errors.is_empty(),
                None => !required,
            }
        })
    }

    /// Opens a file, and unloads it again if it fails for any reason other than a missing driver.
    fn try_open(&mut self, path: &Path, scope: SymbolScope) -> Load {
        let mut trial = self.process.clone();
        let load = assume_driver_present(trial.dlopen(path, None, scope));
        if load.errors.is_empty() {
            self.process = trial;
        }
        load
    }
}
