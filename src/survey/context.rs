//! What a package's Python code can be expected to load before one of its own files.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::Startup;
use super::loads::without_driver;
use crate::loader::{Load, Loader, Process, Scope};
use crate::matrix::libraries;
use crate::python::{Environment, NativeFile};
use crate::torch;

/// How long a chain of preloads may be. Real ones have two or three links.
const MAX_PRELOAD_DEPTH: usize = 6;

pub(super) struct Context<'a> {
    pub loader: &'a Loader<'a>,
    pub environment: &'a Environment,
    pub startup: &'a Startup<'a>,
    /// The files that answer to each name.
    by_name: FxHashMap<String, Vec<&'a NativeFile>>,
    /// The packages that each package names in its requirements.
    mentions: Vec<OnceLock<BTreeSet<String>>>,
}

impl<'a> Context<'a> {
    pub fn new(
        loader: &'a Loader<'a>,
        environment: &'a Environment,
        startup: &'a Startup<'a>,
    ) -> Self {
        let mut by_name: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for file in &environment.files {
            let object = loader
                .object(&file.path)
                .ok()
                .filter(|(_, it)| it.machine == loader.platform.machine);
            let Some((_, object)) = object else { continue };
            let name = object.soname.as_deref().and_then(OsStr::to_str).unwrap_or(file.name());
            by_name.entry(name.to_owned()).or_default().push(file);
        }
        let mentions = environment.packages.iter().map(|_| OnceLock::new()).collect();
        Self { loader, environment, startup, by_name, mentions }
    }

    /// Loads a file in the most favourable way that its package can be expected to.
    pub fn load(&self, file: &NativeFile, after_torch: bool) -> Load {
        let alone = (!after_torch)
            .then(|| self.load_in(&mut self.startup.interpreter.clone(), file, file, 0));
        match alone {
            Some(load) if load.problems.is_empty() || self.startup.torch.is_none() => load,
            _ => self.load_in(&mut self.startup.fullest().clone(), file, file, 0),
        }
    }

    /// A copy of `name` in NVIDIA's wheels, for packages that look there by themselves.
    pub fn in_nvidia_wheels(&self, name: &str) -> Option<&'a NativeFile> {
        self.by_name.get(name)?.iter().copied().find(|file| file.top_level() == "nvidia")
    }

    /// Opens `file` on behalf of `root`'s package. If that fails for want of what the package has
    /// within reach, opens that first, as the package's own code would.
    pub fn load_in(
        &self,
        process: &mut Process<'a>,
        file: &NativeFile,
        root: &NativeFile,
        depth: usize,
    ) -> Load {
        let scope = if depth == 0 { Scope::Local } else { Scope::Global };
        let mut tried = vec![file.path.clone()];
        loop {
            let mut trial = process.clone();
            let load = self.tidy(trial.open(&file.path, None, scope));
            let mut helpers =
                if depth < MAX_PRELOAD_DEPTH { self.helpers(&load, root) } else { Vec::new() };
            helpers.retain(|helper| !tried.contains(&helper.path) && helper.path != root.path);
            if helpers.is_empty() {
                *process = trial;
                return load;
            }
            let mut inherited = Vec::new();
            for helper in helpers {
                tried.push(helper.path.clone());
                inherited.extend(self.load_in(process, helper, root, depth + 1).problems);
            }
            if !inherited.is_empty() {
                let mut load = self.tidy(process.open(&file.path, None, scope));
                load.problems.extend(inherited);
                return load;
            }
        }
    }

    /// Drops what is not a fault of the environment's.
    pub fn tidy(&self, load: Load) -> Load {
        let mut load = without_driver(load);
        if !self.startup.interpreter.has_program() {
            load.retain_symbols(|symbol| !symbol.name.trim_start_matches('_').starts_with("Py"));
        }
        load
    }

    fn helpers(&self, load: &Load, root: &NativeFile) -> Vec<&'a NativeFile> {
        let copies = |name| self.by_name.get(name).into_iter().flatten().copied();
        let nearest = |name| {
            let reachable = copies(name).filter(|copy| self.is_within_reach(copy, root, load));
            reachable.max_by_key(|copy| {
                copy.relative.bytes().zip(root.relative.bytes()).take_while(|(a, b)| a == b).count()
            })
        };
        let mut helpers: Vec<_> = load.missing_libraries().filter_map(nearest).collect();
        // Symbols that belong to torch or to a missing library come from no sibling.
        if load.missing_libraries().next().is_none()
            && let Some(symbol) = load.missing_symbols().find(|it| !torch::owns(it.name.as_bytes()))
        {
            let defines = |it: &&NativeFile| {
                self.loader.object(&it.path).is_ok_and(|(_, object)| {
                    object.machine == self.loader.platform.machine
                        && object.symbols.defines(&symbol.name)
                })
            };
            helpers.extend(
                self.environment.files.iter().filter(|it| are_siblings(it, root)).find(defines),
            );
        }
        helpers.dedup_by_key(|helper| &helper.path);
        helpers
    }

    fn is_within_reach(&self, copy: &NativeFile, root: &NativeFile, load: &Load) -> bool {
        let packages = &self.environment.packages;
        let is_declared = |owner: usize| {
            let names = self.mentions[owner].get_or_init(|| packages[owner].mentions(packages));
            packages
                .claimants(&copy.path)
                .iter()
                .any(|&claimant| names.contains(&packages[claimant].name))
        };
        // A torch extension gets its CUDA libraries from torch, and looks for no others.
        let torch_major =
            self.startup.torch.as_ref().and_then(|torch| torch.build.cuda).map(|it| it.major());
        let is_other_major =
            libraries::cuda_major(copy.name()).zip(torch_major).is_some_and(|(a, b)| a != b);
        let extends_torch =
            load.group.first().is_some_and(|first| torch::is_linked_by(&first.object));
        are_siblings(copy, root)
            || (root.owner.is_some_and(is_declared) && !(is_other_major && extends_torch))
    }
}

pub(super) fn are_siblings(a: &NativeFile, b: &NativeFile) -> bool {
    match (a.owner, b.owner) {
        (Some(a), Some(b)) => a == b,
        _ => a.package_folder == b.package_folder,
    }
}
