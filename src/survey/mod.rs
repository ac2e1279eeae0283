//! What would happen when an environment's code is loaded. A [`Survey`] holds every fact that the
//! checks of an environment need, so that they read no file.

pub mod compilers;
mod context;
pub mod driver_copies;
pub mod integrity;
mod loads;
mod numpy;
pub mod runtime;
mod startup;
mod weight;
pub mod whereabouts;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use self::compilers::CompilerUse;
use self::context::Context;
use self::driver_copies::DriverCopy;
use self::integrity::Integrity;
use self::runtime::Opened;
pub use self::startup::Startup;
use self::weight::Scales;
pub use self::weight::Weight;
use self::whereabouts::Whereabouts;
use crate::elf::fatbin::{self, GpuCode};
use crate::elf::{ElfError, Object};
use crate::loader::{Failure, Library, Load, Loader, Platform};
use crate::matrix::libraries;
use crate::python::inventory::{Inventory, ResolvedLibrary};
use crate::python::requirements::{self, Markers, Requirement};
use crate::python::{Environment, NativeFile, Package};
use crate::source::{Source, paths};
use crate::target::Target;
use crate::torch;
use crate::version::Dotted;

#[derive(Debug)]
pub struct Survey<'a> {
    pub environment: &'a Environment,
    pub platform: &'a Platform,
    /// NVIDIA's container runtime puts an image's forward-compatibility libraries on the path.
    pub is_image: bool,
    /// The entries of `LD_LIBRARY_PATH`, as written.
    pub library_path: Vec<PathBuf>,
    pub startup: &'a Startup<'a>,
    pub markers: Markers,
    /// What each package with native code requires, by its name.
    pub requirements: BTreeMap<String, Vec<Requirement>>,
    /// One for each of the environment's files, in the same order.
    pub objects: Vec<Surveyed<'a>>,
    pub opened: Vec<Opened<'a>>,
    /// Where each missing library might be, by its name.
    pub whereabouts: BTreeMap<String, Whereabouts>,
    /// The file behind each NVIDIA library's path.
    pub real_paths: BTreeMap<PathBuf, PathBuf>,
    pub integrity: Integrity<'a>,
    pub compilers: Vec<CompilerUse<'a>>,
    /// The libcuda that would be loaded, and the forward-compatibility copies beside toolkits.
    pub driver_copies: Vec<DriverCopy>,
}

#[derive(Debug)]
pub struct Surveyed<'a> {
    pub file: &'a NativeFile,
    pub owner: Option<&'a Package>,
    pub object: Result<Arc<Object>, ElfError>,
    pub status: Status,
    /// How much it matters. Known for the files about which a check may have something to say.
    pub weight: Option<Weight>,
    /// Read only when there is a GPU to hold it against.
    pub gpu_code: GpuCode,
    pub needs_numpy_1: bool,
}

#[derive(Debug)]
pub enum Status {
    /// Loaded in its own right. Whatever the driver supplies counts as present.
    Loaded(Load),
    /// Judged as part of the loads that bring it in.
    Dependency,
    /// Built for the machine or Python that is named.
    Foreign(String),
    /// `object` says why.
    Unusable,
}

impl<'a> Survey<'a> {
    pub fn take(
        loader: &'a Loader<'a>,
        environment: &'a Environment,
        startup: &'a Startup<'a>,
        target: &Target,
    ) -> Self {
        let source = &loader.system.source;
        let context = Context::new(loader, environment, startup);
        let markers = Markers::new(environment.installation.version, loader.platform.machine);
        let requirements = requirements::of_native_packages(&markers, &environment.packages);
        let integrity = Integrity::examine(source, environment);

        let mut objects = loads::load_all(&context);
        numpy::mark_modules_for_numpy_1(source, environment, &mut objects);
        if !target.capabilities().is_empty() {
            objects.par_iter_mut().with_max_len(4).filter(|it| it.may_need_gpu_code()).for_each(
                |it| {
                    let code =
                        source.open(&it.file.path).ok().and_then(|blob| fatbin::read(&blob).ok());
                    it.gpu_code = code.unwrap_or_default();
                },
            );
        }
        let scales = Scales::new(&context, &objects);
        let weigh = |object: &Surveyed| object.is_suspect(target).then(|| scales.weigh(object));
        let weights: Vec<_> = objects.par_iter().map(weigh).collect();
        objects.iter_mut().zip(weights).for_each(|(object, weight)| object.weight = weight);

        let mut survey = Self {
            environment,
            platform: &loader.platform,
            is_image: matches!(source, Source::Archive(_)),
            library_path: loader.system.variables.paths("LD_LIBRARY_PATH"),
            startup,
            opened: runtime::open_all(&context),
            compilers: compilers::find_all(loader.system, environment, target),
            driver_copies: driver_copies::find_all(loader, startup.fullest()),
            whereabouts: BTreeMap::new(),
            real_paths: BTreeMap::new(),
            markers,
            requirements,
            objects,
            integrity,
        };
        survey.whereabouts =
            whereabouts::find_all(loader, Some(environment), survey.missing_names());
        let real_path =
            |it: &Arc<Library>| Some((it.path.clone(), source.canonicalize(&it.path).ok()?));
        survey.real_paths = survey.cuda_libraries().into_iter().filter_map(real_path).collect();
        survey
    }

    pub fn torch(&self) -> Option<&torch::Build> {
        self.startup.torch.as_ref().map(|imported| &imported.build)
    }

    pub fn torch_cuda(&self) -> Option<Dotted> {
        self.torch()?.cuda
    }

    pub fn loads(&self) -> impl Iterator<Item = (&Surveyed<'a>, &Load)> {
        self.objects.iter().filter_map(|object| Some((object, object.load()?)))
    }

    pub fn object_at(&self, path: &Path) -> Option<&Surveyed<'a>> {
        let index = self.objects.binary_search_by(|object| object.file.path.as_path().cmp(path));
        index.ok().map(|index| &self.objects[index])
    }

    /// The package whose bytes are in this file.
    pub fn writer_of(&self, path: &Path) -> Option<&'a Package> {
        let contested = self.integrity.contested.iter().find(|contest| contest.path == path);
        contested.and_then(|contest| contest.winner).or_else(|| self.object_at(path)?.owner)
    }

    /// The version of an NVIDIA library, from its package or else from its real file name.
    pub fn version_of(&self, library: &Path) -> Option<Dotted> {
        let real = self.real_paths.get(library).map_or(library, PathBuf::as_path);
        let in_name = paths::library_version(&paths::file_name(real))
            .filter(|it| it.contains('.'))
            .and_then(Dotted::leading);
        let wheel = self.writer_of(library).filter(|package| package.name.starts_with("nvidia-"));
        wheel.and_then(|package| Dotted::leading(&package.version)).or(in_name)
    }

    /// Every NVIDIA library that some load picks, once each.
    pub fn cuda_libraries(&self) -> Vec<&Arc<Library>> {
        let loaded = self.loads().flat_map(|(_, load)| load.group.iter().skip(1));
        let all = self.startup.fullest().libraries().chain(loaded);
        let all = all.chain(self.opened.iter().flat_map(|opened| &opened.load.group));
        all.unique_by(|it| it.id)
            .filter(|it| libraries::cuda_library(&it.name()).is_some())
            .collect()
    }

    pub fn inventory(&self) -> Inventory {
        let environment = self.environment;
        let from_outside = self
            .startup
            .fullest()
            .libraries()
            .filter(|it| !it.object.is_program && self.object_at(&it.path).is_none());
        let resolved = |library: &Arc<Library>| ResolvedLibrary {
            path: paths::text(&library.path),
            package: self.writer_of(&library.path).map(|package| package.name.clone()),
            version: self.version_of(&library.path).map(String::from),
        };
        // Where loads differ, the first wins, which is torch's.
        let libraries =
            self.cuda_libraries().into_iter().chain(from_outside).unique_by(|it| it.name());
        Inventory {
            prefix: paths::text(&environment.installation.prefix),
            python: environment.installation.version,
            packages: environment
                .packages
                .iter()
                .map(|it| (it.name.clone(), it.version.clone()))
                .collect(),
            libraries: libraries.map(|library| (library.name(), resolved(library))).collect(),
        }
    }

    fn missing_names(&self) -> Vec<&str> {
        let matters = |object: &Surveyed| object.weight.as_ref().is_some_and(Weight::matters);
        let failed = self.loads().filter(|(object, _)| matters(object)).map(|(_, load)| load);
        let loads = failed
            .chain([&self.startup.interpreter_load])
            .chain(self.opened.iter().map(|it| &it.load));
        loads.flat_map(Load::missing_libraries).unique().collect()
    }
}

impl Surveyed<'_> {
    /// Its owner's name or, for a file that no package owns, its top-level folder.
    pub fn package_name(&self) -> String {
        self.owner.map_or(self.file.top_level(), |owner| &owner.name).to_owned()
    }

    /// As [`Self::package_name`], with the version.
    pub fn package_title(&self) -> String {
        self.owner.map_or_else(|| self.package_name(), Package::to_string)
    }

    pub fn load(&self) -> Option<&Load> {
        match &self.status {
            Status::Loaded(load) => Some(load),
            _ => None,
        }
    }

    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.load().into_iter().flat_map(|load| &load.problems).map(|problem| &problem.failure)
    }

    pub fn works(&self) -> bool {
        self.load().is_some_and(|load| load.problems.is_empty())
    }

    pub fn fails(&self) -> bool {
        !self.works() && !matches!(self.status, Status::Dependency)
    }

    /// Whether `import` can load it, as opposed to `ctypes` or another library.
    pub fn is_module(&self) -> bool {
        let entry_point = format!("PyInit_{}", self.file.stem());
        self.file.interpreter_tag().is_some()
            || self.object.as_ref().is_ok_and(|object| object.symbols.defines(&entry_point))
    }

    pub fn is_part_of_torch(&self) -> bool {
        self.file.top_level() == "torch" || self.owner.is_some_and(|owner| owner.name == "torch")
    }

    pub fn links_to_torch(&self) -> bool {
        self.object.as_ref().is_ok_and(|object| torch::is_linked_by(object))
    }

    /// The functions of libcuda that it binds to when it is loaded.
    pub fn driver_imports(&self) -> Vec<String> {
        let Ok(object) = &self.object else { return Vec::new() };
        if !object.needed_names().any(|name| paths::library_stem(name) == "libcuda") {
            return Vec::new();
        }
        let names = object
            .symbols
            .imports()
            .filter(|it| !it.weak && it.name.starts_with(b"cu"))
            .map(|it| it.text());
        names
            .filter(|name| libraries::is_driver_symbol(name) && !name.starts_with("cuvid"))
            .collect()
    }

    /// Of NVIDIA's own libraries only those that every model uses are held to the GPU. The others
    /// leave out old GPUs on purpose.
    fn may_need_gpu_code(&self) -> bool {
        let is_nvidia =
            self.owner.is_some_and(|owner| owner.name.starts_with("nvidia-") && !owner.has_code);
        match libraries::cuda_library(self.file.name()) {
            Some(library) => library.essential,
            None => !is_nvidia && matches!(self.status, Status::Loaded(_) | Status::Dependency),
        }
    }

    fn is_suspect(&self, target: &Target) -> bool {
        let lacks_code = !self.gpu_code.is_empty()
            && target.capabilities().iter().any(|&gpu| !target.runs_any(self.gpu_code.keys(), gpu));
        let lacks_driver = target
            .driver_exports
            .as_ref()
            .is_some_and(|exports| self.driver_imports().iter().any(|it| !exports.contains(it)));
        self.fails() || self.needs_numpy_1 || lacks_code || lacks_driver
    }
}
