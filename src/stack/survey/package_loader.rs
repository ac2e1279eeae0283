//! Loads a file as its package's Python code can be expected to: after what it has within reach.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::assumptions::Assumptions;
use super::imports::ImportClosures;
use super::startup::{Startup, WrongOrder};
use crate::matrix::libraries;
use crate::native::elf::{Object, SymbolKey};
use crate::native::libtorch;
use crate::native::loader::{Load, Loader, Process, Scope};
use crate::python::inspect::Inspector;
use crate::python::{Environment, NativeFile, SiblingGroups};
use crate::version::Version;

/// How long a chain of preloads may be. Real ones have two or three links.
const MAX_PRELOAD_DEPTH: usize = 6;

/// The loader, with the help that packages give it.
pub(super) struct PackageLoader<'a> {
    pub inspector: &'a Inspector,
    pub loader: &'a Loader<'a>,
    pub environment: &'a Environment,
    pub startup: &'a Startup<'a>,
    pub assumptions: Assumptions,
    pub closures: ImportClosures<'a>,
    pub siblings: SiblingGroups<'a>,
    /// For each group of siblings, the key of every export before the position of its file, sorted.
    exports: Vec<OnceLock<Vec<(SymbolKey, usize)>>>,
    /// The files that answer to each name.
    by_name: FxHashMap<String, Vec<&'a NativeFile>>,
    /// The packages that each package names in its requirements.
    mentions: Vec<OnceLock<BTreeSet<String>>>,
    /// The same, with what those name in turn.
    dependencies: Vec<OnceLock<BTreeSet<String>>>,
}

impl<'a> PackageLoader<'a> {
    pub fn new(
        inspector: &'a Inspector,
        loader: &'a Loader<'a>,
        environment: &'a Environment,
        startup: &'a Startup<'a>,
        is_partial: bool,
    ) -> Self {
        let mut by_name: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for file in &environment.files {
            let Some(object) = loadable(loader, file) else { continue };
            let name = object.soname.as_deref().and_then(OsStr::to_str).unwrap_or(file.name());
            by_name.entry(name.to_owned()).or_default().push(file);
        }
        let slots = || environment.packages.iter().map(|_| OnceLock::new()).collect();
        let assumptions =
            Assumptions::new(&startup.interpreter, startup.torch.is_some(), is_partial);
        let siblings = SiblingGroups::of(&environment.files);
        Self {
            exports: siblings.groups.iter().map(|_| OnceLock::new()).collect(),
            siblings,
            inspector,
            loader,
            environment,
            startup,
            assumptions,
            closures: ImportClosures::new(inspector, environment),
            by_name,
            mentions: slots(),
            dependencies: slots(),
        }
    }

    /// Loads a file in the most favourable way that its package can be expected to.
    pub fn load(&self, file: &NativeFile, after_torch: bool) -> (Load, Option<WrongOrder>) {
        let load_in = |process: &Process| self.load_in(&mut process.clone(), file);
        match after_torch {
            true => (load_in(self.startup.fullest()), None),
            false => self.startup.in_either_order(load_in),
        }
    }

    pub fn load_in(&self, process: &mut Process, file: &NativeFile) -> Load {
        self.assumptions.grant_the_rest(self.load_with_preloads(process, file, file, 0))
    }

    /// Drops from a load that got no help what is not a fault of the world's.
    pub fn settle(&self, load: Load) -> Load {
        self.assumptions.grant_the_rest(self.assumptions.grant_runtime(load))
    }

    /// A copy of `name` in NVIDIA's wheels, for packages that look there by themselves.
    pub fn in_nvidia_wheels(&self, name: &str) -> Option<&'a NativeFile> {
        self.by_name.get(name)?.iter().copied().find(|file| file.top_level() == "nvidia")
    }

    pub fn in_cuda_home(&self, name: &str) -> Option<PathBuf> {
        let system = self.loader.system;
        let homes = ["CUDA_PATH", "CUDA_HOME"]
            .into_iter()
            .filter_map(|variable| system.variables.path(variable));
        homes
            .flat_map(|home| ["lib64", "lib"].map(|folder| home.join(folder).join(name)))
            .find(|path| system.source.is_file(path))
    }

    /// Opens `file` on behalf of `root`'s package. If that fails for want of what the package has
    /// within reach, opens that first, as the package's own code would.
    fn load_with_preloads(
        &self,
        process: &mut Process,
        file: &NativeFile,
        root: &NativeFile,
        depth: usize,
    ) -> Load {
        let scope = if depth == 0 { Scope::Local } else { Scope::Global };
        let open = |process: &mut Process| {
            self.assumptions.grant_runtime(process.open(&file.path, None, scope))
        };
        let mut tried = vec![file.path.clone()];
        loop {
            let mut trial = process.clone();
            let load = open(&mut trial);
            let mut preloads = if depth < MAX_PRELOAD_DEPTH {
                self.preloads(&load, file, root)
            } else {
                Vec::new()
            };
            preloads.retain(|preload| !tried.contains(&preload.path) && preload.path != root.path);
            if preloads.is_empty() {
                *process = trial;
                return load;
            }
            let mut inherited = Vec::new();
            for preload in preloads {
                tracing::debug!(file = ?preload.path, before = ?file.path, "taken to be preloaded");
                tried.push(preload.path.clone());
                inherited.extend(self.load_with_preloads(process, preload, root, depth + 1).errors);
            }
            if !inherited.is_empty() {
                let mut load = open(process);
                load.errors.extend(inherited);
                return load;
            }
        }
    }

    /// The files within reach of `root`'s package that have what this load lacks.
    fn preloads(&self, load: &Load, file: &NativeFile, root: &NativeFile) -> Vec<&'a NativeFile> {
        let copies = |name| self.by_name.get(name).into_iter().flatten().copied();
        let nearest = |name| {
            let reachable = copies(name).filter(|copy| {
                self.is_within_reach(copy, root, load)
                    || self.is_preloaded_further_down(copy, file, root)
            });
            reachable.max_by_key(|copy| {
                copy.relative.bytes().zip(root.relative.bytes()).take_while(|(a, b)| a == b).count()
            })
        };
        let mut preloads: Vec<_> = load.missing_libraries().filter_map(nearest).collect();
        // Symbols that belong to torch or to a missing library come from no sibling.
        if load.missing_libraries().next().is_none()
            && let Some(symbol) =
                load.missing_symbols().find(|symbol| !libtorch::owns(symbol.name.as_bytes()))
        {
            preloads.extend(self.sibling_that_defines(&symbol.name, root));
        }
        preloads.dedup_by_key(|preload| &preload.path);
        preloads
    }

    fn sibling_that_defines(&self, symbol: &str, root: &NativeFile) -> Option<&'a NativeFile> {
        let (files, group) = (&self.environment.files, self.siblings.group_of(root)?);
        let exports = self.exports[group].get_or_init(|| {
            let keys =
                |at: usize| loadable(self.loader, &files[at]).map(|it| it.symbols.export_keys());
            let of_file = |&at: &usize| keys(at).into_iter().flatten().map(move |key| (key, at));
            self.siblings.groups[group].iter().flat_map(of_file).sorted_unstable().collect()
        });
        let wanted = SymbolKey::of(symbol.as_bytes());
        let from_wanted = &exports[exports.partition_point(|(key, _)| *key < wanted)..];
        let candidates = from_wanted.iter().take_while(|(key, _)| *key == wanted);
        candidates
            .map(|&(_, at)| &files[at])
            .find(|file| loadable(self.loader, file).is_some_and(|it| it.symbols.defines(symbol)))
    }

    /// Wheels of libraries, such as RAPIDS', have code that opens their own files and those that
    /// they declare, and the packages above them call it. torch's preloads are known exactly.
    fn is_preloaded_further_down(
        &self,
        copy: &NativeFile,
        file: &NativeFile,
        root: &NativeFile,
    ) -> bool {
        let packages = &self.environment.packages;
        let with_code = |file: &NativeFile| {
            file.owner.filter(|&owner| packages[owner].has_code && packages[owner].name != "torch")
        };
        let declared_below = with_code(file)
            .is_some_and(|owner| file.owner != root.owner && self.is_declared(copy, owner));
        declared_below
            || root.owner.zip(with_code(copy)).is_some_and(|(top, owner)| {
                self.dependencies[top]
                    .get_or_init(|| packages[top].dependencies(packages))
                    .contains(&packages[owner].name)
            })
    }

    fn is_declared(&self, copy: &NativeFile, by: usize) -> bool {
        let packages = &self.environment.packages;
        let names = self.mentions[by].get_or_init(|| packages[by].mentions(packages));
        packages
            .claimants(&copy.path)
            .iter()
            .any(|&claimant| names.contains(&packages[claimant].name))
    }

    fn is_within_reach(&self, copy: &NativeFile, root: &NativeFile, load: &Load) -> bool {
        // A torch extension gets its CUDA libraries from torch, and looks for no others.
        let torch_cuda = self.environment.torch.as_ref().and_then(|(_, build)| build.cuda);
        let majors = libraries::cuda_major(copy.name()).zip(torch_cuda.map(Version::major));
        let is_other_major = majors.is_some_and(|(own, torchs)| own != torchs);
        let extends_torch =
            load.group.first().is_some_and(|first| first.needed().any(libtorch::is_library));
        copy.is_sibling_of(root)
            || (root.owner.is_some_and(|owner| self.is_declared(copy, owner))
                && !(is_other_major && extends_torch))
    }
}

fn loadable(loader: &Loader, file: &NativeFile) -> Option<Arc<Object>> {
    let (_, object) = loader.reader.object(&file.path).ok()?;
    (object.machine == loader.platform.machine).then_some(object)
}
