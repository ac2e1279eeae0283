//! What would happen when a world's code is loaded, and how much each file is needed.
//!
//! A [`Survey`] is plain data. It holds nothing through which a file could be read, so whatever a
//! check needs of one is gathered here.

mod assumptions;
pub mod base_needs;
pub mod builds;
pub mod caches;
pub mod compilers;
pub mod copies;
mod cuda_use;
pub mod dlopens;
pub mod driver_copies;
pub mod entry_points;
pub mod extensions;
pub mod image;
mod imports;
pub mod integrity;
pub mod interpreter;
pub mod linkage;
mod loads;
pub mod near_misses;
mod need;
mod need_rules;
mod numpy;
mod object;
pub mod opened_by_name;
mod options;
mod package_loader;
pub mod prerequisites;
mod program_roles;
pub mod reach;
mod siblings;
pub mod standard_library;
pub mod start;
mod startup;
mod suspect;
mod symbol_owners;
pub mod tools;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use self::base_needs::BaseNeeds;
use self::builds::CudaBuilds;
use self::caches::CacheUse;
use self::compilers::CompilerUse;
use self::copies::CopiesOnDisk;
use self::dlopens::{Dlopen, Opener};
use self::driver_copies::DriverCopy;
use self::extensions::Extensions;
use self::integrity::Integrity;
use self::near_misses::NearMisses;
pub use self::need::{Confidence, FileNeed};
#[cfg(test)]
pub use self::need_rules::need_rules;
pub use self::object::{FileName, LoadFailure, SharedObject, Status};
use self::opened_by_name::Deriver;
pub use self::options::SurveyOptions;
use self::package_loader::PackageLoader;
use self::standard_library::StandardModule;
pub use self::startup::{Startup, WrongOrder, loader_for};
use self::tools::Toolbox;
use crate::error::Result;
use crate::machine::host::{Host, Mount, Mounts};
use crate::machine::target::Target;
use crate::matrix::libraries;
use crate::native::loader::{AssumedBase, Library, Load, Platform, SearchLists};
use crate::python::Environment;
use crate::python::cuda_wheels;
use crate::python::inspect::{Package, PackageId, Unread};
use crate::python::inventory::{Inventory, ResolvedLibrary};
use crate::python::requirements::{self, Markers, Requirement};
use crate::python::torch::Build;
use crate::source::{Source, paths};
use crate::stack::world::{Machine, World};
use crate::version::Version;

/// Every fact of one world that its checks need.
#[derive(Debug)]
pub struct Survey {
    pub environment: Arc<Environment>,
    pub platform: Platform,
    pub target: Target,
    /// The whole machine behind `target`, if it was probed.
    pub host: Option<Host>,
    /// NVIDIA's container runtime puts an image's forward-compatibility libraries on the path.
    pub is_image: bool,
    pub search_lists: SearchLists,
    pub markers: Markers,
    /// What each package with native code requires, by its name.
    pub requirements: BTreeMap<String, Vec<Requirement>>,

    /// Whether there is a dynamically linked interpreter to define Python's own symbols.
    pub has_interpreter: bool,
    pub interpreter_defect: Option<interpreter::Defect>,
    pub interpreter_load: Load,
    /// What the process holds after `import torch` or, without torch, at its start.
    pub startup_libraries: Vec<Arc<Library>>,
    /// One for each of the environment's files, in the same order.
    pub objects: Vec<SharedObject>,
    pub dlopens: Vec<Dlopen>,
    pub standard_modules: Vec<StandardModule>,
    pub cuda_builds: Vec<CudaBuilds>,

    /// Where each missing library might be, by its name.
    pub copies_on_disk: BTreeMap<String, CopiesOnDisk>,
    pub near_misses: NearMisses,
    pub extensions: Extensions,
    /// The CUDA version that each package needs, by its name. Only torch's minor version is known.
    pub cuda_users: BTreeMap<String, Version>,
    /// Whether there is such a package, or a module that calls the driver itself.
    pub uses_cuda: bool,
    /// The file behind each NVIDIA library's path.
    pub real_paths: BTreeMap<PathBuf, PathBuf>,
    pub integrity: Integrity,
    pub compilers: Vec<CompilerUse>,
    pub caches: Vec<CacheUse>,
    /// `/dev/shm`, if the machine is the system's own and NCCL may use that.
    pub shared_memory: Option<Mount>,
    /// The libcuda that would be loaded, and the forward-compatibility copies beside toolkits.
    pub driver_copies: Vec<DriverCopy>,

    pub unread: BTreeSet<Unread>,
    /// The lines of packages with native code that could not be parsed, each after its package.
    pub unparsed_requirements: Vec<(String, String)>,
    /// The releases of which it is not known what they open by name.
    pub unknown_openers: Vec<PackageId>,
    /// Whether `import torch` opens libraries in a way that could not be followed.
    pub has_unknown_preloads: bool,
    /// For a partial world, the libraries that it lacks and that count as present.
    pub assumed_libraries: Option<BTreeSet<String>>,
    /// For a world with no base system, what one must have.
    pub base_needs: Option<BaseNeeds>,
}

impl Survey {
    pub fn take(world: &World, options: &SurveyOptions) -> Result<Self> {
        let view = world.view()?;
        let (inspector, environment) = (&view.inspector, &*view.environment);
        let mut loader = loader_for(inspector, environment)?;
        let shipped = || environment.files.iter().map(|file| file.name().to_owned()).collect();
        loader.assumed_base = world.assumes_base.then(|| AssumedBase { shipped: shipped() });
        let startup = Startup::run(inspector, &loader, environment);
        let (host, target) = match &world.machine {
            Machine::Described(target) => (None, target.clone()),
            Machine::Own(probing) => {
                let host = Host::collect(world.base(), startup.fullest(), probing);
                let target = host.target();
                (Some(host), target)
            }
        };

        let packages =
            PackageLoader::new(inspector, &loader, environment, &startup, world.is_partial);
        let markers = Markers::new(environment.installation.version, loader.platform.machine);
        let toolbox = Toolbox { inspector, environment, interpreter: &startup.interpreter };
        let mounts = host.is_some().then(|| Mounts::read(&inspector.system.source));
        let of_packages = || {
            (
                (
                    requirements::of_native_packages(&markers, &environment.packages),
                    requirements::unparsed(&environment.packages),
                ),
                compilers::find_all(toolbox, !target.capabilities().is_empty()),
                Integrity::examine(&packages, options.verifies_hashes),
                standard_library::troubled(&startup, &environment.installation),
            )
        };
        let (
            objects,
            ((requirements, unparsed_requirements), compilers, integrity, standard_modules),
        ) = rayon::join(|| loads::examine_all(&packages, &target, options), of_packages);
        let (dlopens, unknown_openers) = dlopens::open_all(&Deriver {
            packages: &packages,
            objects: &objects,
            markers: &markers,
            target: &target,
        });

        let cuda_users = cuda_use::by_package(environment, &objects, &dlopens);
        let calls_driver =
            |object: &SharedObject| object.is_module && !object.driver_imports.is_empty();
        let mut survey = Self {
            environment: Arc::clone(&view.environment),
            platform: loader.platform.clone(),
            is_image: !world.assumes_base && matches!(world.base().source, Source::Archive(_)),
            search_lists: SearchLists::of(loader.system),
            has_interpreter: startup.interpreter.has_program(),
            interpreter_defect: interpreter::defect(inspector, &environment.installation),
            interpreter_load: startup.interpreter_load.clone(),
            startup_libraries: startup.fullest().libraries().cloned().collect(),
            cuda_builds: builds::find_all(inspector, environment, &objects),
            near_misses: NearMisses::find(&startup, &objects),
            extensions: Extensions::find(inspector, &objects, &options.releases),
            uses_cuda: !cuda_users.is_empty() || objects.iter().any(calls_driver),
            cuda_users,
            driver_copies: driver_copies::find_all(startup.fullest()),
            has_unknown_preloads: startup
                .torch
                .as_ref()
                .is_some_and(|torch| torch.has_unknown_preloads),
            caches: caches::find_all(&packages, mounts.as_ref()),
            shared_memory: mounts
                .filter(|_| {
                    inspector.system.variables.text("NCCL_SHM_DISABLE").is_none_or(|it| it != "1")
                })
                .and_then(|mounts| mounts.holding("/dev/shm".as_ref())),
            assumed_libraries: packages.assumptions.into_libraries(),
            base_needs: BaseNeeds::find(&loader, &objects, &compilers),
            copies_on_disk: BTreeMap::new(),
            real_paths: BTreeMap::new(),
            unread: environment.unread.iter().cloned().collect(),
            target,
            host,
            markers,
            requirements,
            objects,
            dlopens,
            unknown_openers,
            unparsed_requirements,
            standard_modules,
            integrity,
            compilers,
        };
        survey.copies_on_disk =
            copies::find_all(&loader, Some(environment), survey.missing_names());
        let real_path = |library: &Arc<Library>| {
            Some((library.path.clone(), loader.system.source.canonicalize(&library.path).ok()?))
        };
        survey.real_paths = survey.cuda_libraries().into_iter().filter_map(real_path).collect();
        survey.unread.extend(inspector.take_unread()?);
        Ok(survey)
    }

    /// Whether more will be installed than the world holds.
    pub fn is_partial(&self) -> bool {
        self.assumed_libraries.is_some()
    }

    pub fn torch(&self) -> Option<&Build> {
        self.environment.torch.as_ref().map(|(_, build)| build)
    }

    pub fn torch_cuda(&self) -> Option<Version> {
        self.torch()?.cuda
    }

    /// Each of [`Self::requirements`], after the name of the package that declares it.
    pub fn declared(&self) -> impl Iterator<Item = (&str, &Requirement)> {
        self.requirements
            .iter()
            .flat_map(|(by, list)| list.iter().map(move |requirement| (by.as_str(), requirement)))
    }

    /// Each failure in the load of a file that matters.
    pub fn failures(&self) -> impl Iterator<Item = LoadFailure<'_>> {
        self.objects.iter().flat_map(SharedObject::failures_that_matter)
    }

    /// A package by the name under which its files are reported.
    pub fn package_id(&self, name: &str) -> PackageId {
        let unowned = || PackageId { name: name.to_owned(), version: None };
        self.environment.packages.get(name).map_or_else(unowned, |package| package.id())
    }

    pub fn name_of(&self, path: &Path) -> FileName {
        FileName { path: path.to_owned(), short: self.environment.short(path) }
    }

    pub fn object_at(&self, path: &Path) -> Option<&SharedObject> {
        let index = self.objects.binary_search_by(|object| object.file.path.as_path().cmp(path));
        index.ok().map(|index| &self.objects[index])
    }

    /// The package whose bytes are in this file.
    pub fn writer_of(&self, path: &Path) -> Option<&Package> {
        let contested = self.integrity.contested.iter().find(|contest| contest.path == path);
        let winner = contested.and_then(|contest| contest.winner.as_deref());
        winner.or_else(|| self.object_at(path)?.owner.as_deref())
    }

    pub fn package_of(&self, opener: &Opener) -> Option<PackageId> {
        match opener {
            Opener::Library { path, .. } => self.writer_of(path).map(Package::id),
            Opener::Package(package, _) => Some(package.clone()),
        }
    }

    pub fn real_path<'a>(&'a self, library: &'a Path) -> &'a Path {
        self.real_paths.get(library).map_or(library, PathBuf::as_path)
    }

    pub fn version_of(&self, library: &Path) -> Option<Version> {
        cuda_wheels::library_version(
            self.real_path(library),
            self.writer_of(library).map(Package::id).as_ref(),
        )
    }

    /// Every NVIDIA library that some load picks, once each.
    pub fn cuda_libraries(&self) -> Vec<&Arc<Library>> {
        let loads = self.objects.iter().filter_map(SharedObject::load);
        let linked = loads.flat_map(|load| load.group.iter().skip(1));
        let opened = self.dlopens.iter().flat_map(|dlopen| &dlopen.load.group);
        let all = self.startup_libraries.iter().chain(linked).chain(opened);
        all.unique_by(|library| library.id)
            .filter(|library| libraries::cuda_library(&library.name()).is_some())
            .collect()
    }

    pub fn inventory(&self) -> Inventory {
        let Environment { installation, packages, .. } = &*self.environment;
        let from_outside = self
            .startup_libraries
            .iter()
            .filter(|library| !library.is_program() && self.object_at(&library.path).is_none());
        let resolved = |library: &Arc<Library>| ResolvedLibrary {
            path: paths::text(&library.path),
            package: self.writer_of(&library.path).map(|package| package.name.clone()),
            version: self.version_of(&library.path).map(String::from),
        };
        // Where loads differ, the first wins, which is torch's.
        let libraries = self
            .cuda_libraries()
            .into_iter()
            .chain(from_outside)
            .unique_by(|library| library.name());
        Inventory {
            prefix: paths::text(&installation.prefix),
            python: installation.version,
            packages: packages
                .iter()
                .map(|package| (package.name.clone(), package.version.clone()))
                .collect(),
            libraries: libraries.map(|library| (library.name(), resolved(library))).collect(),
        }
    }

    fn missing_names(&self) -> Vec<&str> {
        let needed = self.objects.iter().filter(|object| object.matters());
        let loads = needed
            .filter_map(SharedObject::load)
            .chain([&self.interpreter_load])
            .chain(self.dlopens.iter().map(|dlopen| &dlopen.load));
        loads.flat_map(Load::missing_libraries).unique().collect()
    }
}
