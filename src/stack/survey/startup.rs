//! The two states in which other things get loaded: a fresh interpreter, and one that has run
//! `import torch`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::assumptions::grant_driver;
use super::imports::ImportClosures;
use crate::error::{Error, Result};
use crate::native::ObjectReader;
use crate::native::loader::{Library, Load, Loader, Process, Scope};
use crate::python::inspect::Inspector;
use crate::python::torch::{Build, Preload, Preloads};
use crate::python::{Environment, NativeFile};
use crate::source::paths;
use crate::version::Version;

/// The interpreter as it starts, and after `import torch`.
#[derive(Debug)]
pub struct Startup<'a> {
    pub interpreter: Process<'a>,
    pub interpreter_load: Load,
    pub torch: Option<ImportedTorch<'a>>,
    /// For a program that is not Python, its own start. That is judged as any other file's load is.
    program: Option<(PathBuf, Load)>,
}

/// The interpreter after `import torch`.
#[derive(Debug)]
pub struct ImportedTorch<'a> {
    pub build: Build,
    pub process: Process<'a>,
    /// The files that the import cannot do without, each with its load.
    pub loads: Vec<(PathBuf, Load)>,
    /// Whether it opens libraries in a way that could not be followed.
    pub has_unknown_preloads: bool,
}

/// A file that loads in one order of imports, and fails in the other.
#[derive(Debug, Clone)]
pub struct WrongOrder {
    /// Otherwise it fails after `import torch`.
    pub needs_torch_first: bool,
    pub failed: Load,
}

/// The loader that an environment's interpreter asks for.
pub fn loader_for<'a>(inspector: &'a Inspector, environment: &Environment) -> Result<Loader<'a>> {
    let installation = &environment.installation;
    // With no system around them, only the files can say which processor they are for.
    let stand_in = || {
        let files = environment.files.iter().map(|file| file.path.as_path());
        let parsed = files.filter_map(|path| Some((inspector.object(path).ok()?.1.machine, path)));
        let by_machine = parsed.into_group_map().into_values();
        Some(by_machine.max_by_key(|files| (files.len(), files[0]))?[0])
    };
    let has_system = inspector.system.source.exists("/etc") || installation.executable().is_some();
    let loader =
        Loader::new(inspector, if has_system { installation.executable() } else { stand_in() });
    if paths::file_name(&loader.platform.loader).starts_with("ld-musl") {
        let (path, kind) = installation
            .program()
            .map_or((&*installation.prefix, "Python"), |path| (path, "program"));
        return Err(Error::invalid(
            path,
            format!("this {kind} uses musl, and stackcheck models glibc's loader only"),
        ));
    }
    Ok(loader)
}

/// Python's `_ctypes`, if the start is to include it. Packages open their libraries through it, and
/// a copied interpreter may lack its libffi.
fn needed_ctypes(
    inspector: &Inspector,
    interpreter: &Process,
    environment: &Environment,
) -> Option<PathBuf> {
    let installation = &environment.installation;
    let pattern = format!("lib/{}/lib-dynload/_ctypes.*.so", installation.library_name()?);
    let module = inspector.system.source.glob(&installation.base_prefix, &pattern).pop()?;
    let fails = || !interpreter.clone().open(&module, None, Scope::Local).errors.is_empty();
    let is_imported = || {
        let closures = ImportClosures::new(inspector, environment);
        let mut all = environment.packages.iter().flat_map(|package| closures.of_package(package));
        all.any(|closure| closure.imports("ctypes"))
    };
    // Scanning every package is dear, so it waits for a failure.
    (environment.torch.is_some() || fails() && is_imported()).then_some(module)
}

impl<'a> Startup<'a> {
    pub fn run(inspector: &Inspector, loader: &'a Loader<'a>, environment: &Environment) -> Self {
        // A load would meet the files one after another.
        let files = environment.files.par_iter().with_max_len(4);
        files.for_each(|file| drop(loader.reader.object(&file.path)));

        let installation = &environment.installation;
        let (mut interpreter, mut interpreter_load) =
            Process::start(loader, installation.executable());
        if let Some(module) = needed_ctypes(inspector, &interpreter, environment) {
            let Load { group, errors } = interpreter.open(module, None, Scope::Local);
            interpreter_load.group.extend(group);
            interpreter_load.errors.extend(errors);
        }
        let torch = environment.torch.as_ref().map(|(folder, build)| {
            ImportedTorch::import(
                inspector,
                folder,
                build.clone(),
                interpreter.clone(),
                environment,
            )
        });
        let program = installation.program().map(|path| {
            // The kernel refuses a program whose loader is not there.
            let itself = interpreter.clone().open(&loader.platform.loader, None, Scope::Local);
            interpreter_load.errors.extend(itself.errors);
            (path.to_owned(), std::mem::take(&mut interpreter_load))
        });
        Self { interpreter, interpreter_load, torch, program }
    }

    /// The files that starting cannot do without, each with its load.
    pub fn loads(&self) -> impl Iterator<Item = &(PathBuf, Load)> {
        self.program.iter().chain(self.torch.iter().flat_map(|torch| &torch.loads))
    }

    /// Makes a load before and after `import torch`, and gives the one that works, if either does.
    pub fn in_either_order(
        &self,
        load_in: impl Fn(&Process) -> Load,
    ) -> (Load, Option<WrongOrder>) {
        let alone = load_in(&self.interpreter);
        let Some(ImportedTorch { process, .. }) = &self.torch else { return (alone, None) };
        let is_displaced = |library: &Arc<Library>| {
            library
                .needed()
                .filter_map(|name| process.loaded(name))
                .any(|torchs| alone.group.iter().all(|own| own.id != torchs.id))
        };
        if alone.errors.is_empty() && !alone.group.iter().any(is_displaced) {
            return (alone, None);
        }
        let after_torch = load_in(process);
        match (alone.errors.is_empty(), after_torch.errors.is_empty()) {
            (true, true) => (alone, None),
            (true, false) => {
                (alone, Some(WrongOrder { needs_torch_first: false, failed: after_torch }))
            }
            (false, true) => {
                (after_torch, Some(WrongOrder { needs_torch_first: true, failed: alone }))
            }
            (false, false) => (after_torch, None),
        }
    }

    /// With torch imported, if it is installed.
    pub fn fullest(&self) -> &Process<'a> {
        self.torch.as_ref().map_or(&self.interpreter, |torch| &torch.process)
    }
}

impl<'a> ImportedTorch<'a> {
    fn import(
        inspector: &Inspector,
        folder: &Path,
        build: Build,
        process: Process<'a>,
        environment: &Environment,
    ) -> Self {
        let loader = process.loader;
        let mut torch = Self { build, process, loads: Vec::new(), has_unknown_preloads: false };
        let global_deps = folder.join("lib/libtorch_global_deps.so");
        if loader.system.source.exists(&global_deps) {
            let module = inspector.module(&folder.join("__init__.py"));
            let preloads = module.and_then(|module| module.torch_preloads());
            torch.has_unknown_preloads = preloads.is_none() && torch.build.cuda.is_some();
            let load =
                torch.load_global_deps(&global_deps, &preloads.unwrap_or_default(), environment);
            torch.loads.push((global_deps, load));
        }
        let python = environment.installation.module_tag();
        let is_core = |file: &&NativeFile| {
            let tags = file.interpreter_tag().zip(python.as_deref());
            file.package_folder == folder
                && file.module() == "torch._C"
                && tags.is_none_or(|(its, own)| its == own)
        };
        if let Some(core) = environment.files.iter().find(is_core) {
            let load = torch.process.open(&core.path, None, Scope::Local);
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
        let load = self.try_open(path, Scope::Global);
        let Some(error) = load.errors.first() else {
            if self
                .process
                .libraries()
                .any(|library| paths::text(&library.path).contains(&preloads.guard))
            {
                self.preload(&preloads.after_success, environment);
            }
            return load;
        };
        // torch falls back only when the loader's message names one of the libraries on its list.
        let culprit = error.object.iter().map(|library| library.name());
        let message = culprit.chain(load.missing_libraries().take(1).map(str::to_owned)).join(" ");
        let is_named = |preload: &Preload| message.contains(paths::library_stem(&preload.pattern));
        if preloads.after_failure.iter().any(is_named) {
            let before = self.process.clone();
            if !self.preload(&preloads.after_failure, environment) {
                self.process = before;
            }
        }
        self.process.open(path, None, Scope::Global)
    }

    /// Returns whether the list was seen through, which an exception in torch prevents.
    fn preload(&mut self, list: &[Preload], environment: &Environment) -> bool {
        let source = &self.process.loader.system.source;
        let major = self.build.cuda.map(Version::major).unwrap_or_default();
        list.iter().all(|Preload { folder, pattern, required }| {
            let folders = [format!("nvidia/{folder}"), format!("nvidia/cu{major}"), folder.clone()];
            let in_root = |root| {
                let mut matches = folders
                    .iter()
                    .flat_map(|folder| source.glob(root, &format!("{folder}/lib/{pattern}")));
                matches.next()
            };
            match environment.import_path.iter().find_map(in_root) {
                Some(path) => self.try_open(&path, Scope::Local).errors.is_empty(),
                None => !required,
            }
        })
    }

    /// A failure unloads what it brought, unless only the driver was missing.
    fn try_open(&mut self, path: &Path, scope: Scope) -> Load {
        let mut trial = self.process.clone();
        let load = grant_driver(trial.open(path, None, scope));
        if load.errors.is_empty() {
            self.process = trial;
        }
        load
    }
}
