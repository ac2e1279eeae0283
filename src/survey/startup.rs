//! The two states in which other things get loaded: a fresh interpreter, and one that has run
//! `import torch`.

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::loads::without_driver;

use crate::loader::{Load, Loader, Process, Scope};
use crate::python::{Environment, NativeFile};
use crate::source::paths;
use crate::torch::{Build, Preload, Preloads};

#[derive(Debug)]
pub struct Startup<'a> {
    pub interpreter: Process<'a>,
    pub interpreter_load: Load,
    pub torch: Option<ImportedTorch<'a>>,
}

#[derive(Debug)]
pub struct ImportedTorch<'a> {
    pub build: Build,
    pub process: Process<'a>,
    /// The files that the import cannot do without, each with its load.
    pub loads: Vec<(PathBuf, Load)>,
}

impl<'a> Startup<'a> {
    pub fn run(loader: &'a Loader<'a>, environment: &Environment) -> Self {
        loader.read_ahead(
            environment.files.par_iter().with_max_len(4).map(|file| file.path.as_path()),
        );
        let (source, installation) = (&loader.system.source, &environment.installation);
        let (mut interpreter, mut interpreter_load) =
            Process::start(loader, installation.executable());
        let build = Build::in_environment(source, environment);
        // torch opens its libraries through ctypes, whose libffi a copied interpreter may lack.
        if let (Some(_), Some(library)) = (&build, installation.library_name()) {
            for module in source
                .glob(&installation.base_prefix, &format!("lib/{library}/lib-dynload/_ctypes.*.so"))
            {
                interpreter_load
                    .problems
                    .extend(interpreter.open(module, None, Scope::Local).problems);
            }
        }
        let torch = build
            .map(|build| ImportedTorch::import(loader, environment, build, interpreter.clone()));
        Self { interpreter, interpreter_load, torch }
    }

    /// With torch imported, if it is installed.
    pub fn fullest(&self) -> &Process<'a> {
        self.torch.as_ref().map_or(&self.interpreter, |torch| &torch.process)
    }
}

impl<'a> ImportedTorch<'a> {
    fn import(
        loader: &Loader,
        environment: &Environment,
        build: Build,
        process: Process<'a>,
    ) -> Self {
        let source = &loader.system.source;
        let mut torch = Self { build, process, loads: Vec::new() };
        let preloads = Preloads::scan(
            &source.read_text(torch.build.folder.join("__init__.py")).unwrap_or_default(),
        );
        let global_deps = torch.build.folder.join("lib/libtorch_global_deps.so");
        if source.exists(&global_deps) {
            let load = torch.load_global_deps(&global_deps, &preloads, loader, environment);
            torch.loads.push((global_deps, load));
        }
        let tag = environment.installation.module_tag();
        let is_core = |file: &&NativeFile| {
            file.package_folder == torch.build.folder
                && file.module() == "torch._C"
                && file
                    .interpreter_tag()
                    .is_none_or(|built_for| tag.as_deref().is_none_or(|it| it == built_for))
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
        loader: &Loader,
        environment: &Environment,
    ) -> Load {
        let load = self.try_open(path, Scope::Global);
        if load.problems.is_empty() {
            if self.process.libraries().any(|it| paths::text(&it.path).contains(&preloads.guard)) {
                self.preload(&preloads.after_success, loader, environment);
            }
            return load;
        }
        // torch falls back only when the loader's message names one of the libraries on its list.
        let message = load.problems.iter().take(1).flat_map(|problem| {
            let culprit = problem.object.as_ref().map(|object| object.name());
            culprit.into_iter().chain(load.missing_libraries().take(1).map(str::to_owned))
        });
        let message = message.collect::<Vec<_>>().join(" ");
        if preloads
            .after_failure
            .iter()
            .any(|it| message.contains(paths::library_stem(&it.pattern)))
        {
            let before = self.process.clone();
            if !self.preload(&preloads.after_failure, loader, environment) {
                self.process = before;
            }
        }
        self.process.open(path, None, Scope::Global)
    }

    /// Returns whether the list was seen through, which an exception in torch prevents.
    fn preload(&mut self, list: &[Preload], loader: &Loader, environment: &Environment) -> bool {
        let major = self.build.cuda.map(|cuda| cuda.major()).unwrap_or_default();
        list.iter().all(|preload| {
            let folders = [
                format!("nvidia/{}", preload.folder),
                format!("nvidia/cu{major}"),
                preload.folder.clone(),
            ];
            let in_root = |root| {
                let matches = |folder| {
                    loader.system.source.glob(root, &format!("{folder}/lib/{}", preload.pattern))
                };
                folders.iter().find_map(|folder| matches(folder).into_iter().next())
            };
            match environment.import_path.iter().find_map(in_root) {
                Some(path) => self.try_open(&path, Scope::Local).problems.is_empty(),
                None => !preload.required,
            }
        })
    }

    /// A failure unloads what it brought, unless only the driver was missing.
    fn try_open(&mut self, path: &Path, scope: Scope) -> Load {
        let mut trial = self.process.clone();
        let load = without_driver(trial.open(path, None, scope));
        if load.problems.is_empty() {
            self.process = trial;
        }
        load
    }
}
