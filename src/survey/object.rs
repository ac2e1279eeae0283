//! What is known of each shared object.

use std::sync::Arc;

use rayon::prelude::*;

use super::context::Context;
use super::weight::Scales;
use super::{Weight, loads, numpy};
use crate::elf::fatbin::{self, GpuCode};
use crate::elf::{ElfError, Object};
use crate::loader::{Failure, Load};
use crate::matrix::libraries;
use crate::python::{NativeFile, Package};
use crate::source::paths;
use crate::target::Target;
use crate::torch;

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

pub(super) fn examine_all<'a>(context: &Context<'a>, target: &Target) -> Vec<Surveyed<'a>> {
    let source = &context.loader.system.source;
    let mut objects = loads::load_all(context);
    numpy::mark_modules_for_numpy_1(source, context.environment, &mut objects);
    if !target.capabilities().is_empty() {
        objects.par_iter_mut().with_max_len(4).filter(|it| it.may_need_gpu_code()).for_each(|it| {
            let code = source.open(&it.file.path).ok().and_then(|blob| fatbin::read(&blob).ok());
            it.gpu_code = code.unwrap_or_default();
        });
    }
    let scales = Scales::new(context, &objects);
    let weigh = |object: &Surveyed| object.is_suspect(target).then(|| scales.weigh(object));
    let weights: Vec<_> = objects.par_iter().with_max_len(4).map(weigh).collect();
    objects.iter_mut().zip(weights).for_each(|(object, weight)| object.weight = weight);
    objects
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
