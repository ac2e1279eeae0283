//! The facts that a survey collects about each shared object.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::need::FileNeed;
use super::startup::WrongOrder;
use crate::matrix::{Need, libraries};
use crate::native::elf::ElfError;
use crate::native::elf::fatbin::GpuCode;
use crate::native::libtorch;
use crate::native::loader::{Library, Load, LoadError, LoadErrorKind};
use crate::python::NativeFile;
use crate::python::inspect::{Package, PackageId};
use crate::python::torch::layouts::Layout;
use crate::source::FileId;

/// A shared object in an environment, and the result of loading it.
#[derive(Debug)]
pub struct SharedObject {
    pub file: NativeFile,
    pub owner: Option<Arc<Package>>,
    /// The file's owner or, if no package owns the file, its top-level folder.
    pub package: PackageId,
    /// The key that this file shares with its variants.
    pub family: String,
    pub status: LoadStatus,
    /// The file's identity, or `None` if its ELF tables cannot be read.
    pub id: Option<FileId>,
    /// The `DT_NEEDED` entries.
    pub needed: Vec<String>,
    /// The `DT_RUNPATH` or, failing that, the `DT_RPATH`.
    pub run_path: String,
    /// The number of imported symbols.
    pub import_count: usize,
    /// Whether this is a Python extension module, rather than a plain library.
    pub is_module: bool,
    /// The libcuda functions that must be resolved when the file is loaded.
    pub driver_imports: Vec<String>,
    /// The embedded GPU code, which is read only if the target has a GPU.
    pub gpu_code: GpuCode,
    /// The CUDA major version of the GPU code. It is read only if no linked CUDA runtime gives it.
    pub cuda_major: Option<u32>,
    /// The import order in which the file fails, unless its package ensures the right order.
    pub wrong_order: Option<WrongOrder>,
    pub needs_numpy_1: bool,
    /// The layouts of torch's types that the file is known to have been built with.
    pub layouts: Vec<Layout>,
    /// How much the file is needed. It is computed only for files that a check may report.
    pub need: Option<FileNeed>,
    /// The need if the file were compatible with torch, which rates its unrelated faults.
    pub need_apart_from_torch: Option<FileNeed>,
    /// Whether the file loads only because the base system is assumed to provide a library.
    pub uses_assumed_base: bool,
    /// The need that the file would have if the base system lacked those assumed libraries.
    pub need_on_bare_base: Option<Need>,
}

/// How a shared object takes part in the survey.
#[derive(Debug)]
pub enum LoadStatus {
    /// The file was loaded directly. The driver's libraries are assumed to be present.
    Loaded(Load),
    /// The file is checked only as part of the loads that include it.
    Dependency,
    /// The file was built for another platform: the architecture or Python that is named here.
    OtherPlatform(String),
    Unusable(ElfError),
}

/// A file's path, with the name that reports show for it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct LabelledPath {
    pub path: PathBuf,
    /// The path relative to `site-packages`, if the file is inside it.
    pub relative: String,
}

/// A failure in the load of a file that is not optional.
#[derive(Debug, Clone, Copy)]
pub struct LoadFailure<'a> {
    /// The file that was being loaded.
    pub root: &'a SharedObject,
    pub need: &'a FileNeed,
    pub load: &'a Load,
    /// The file that lacks something: `root` or one of its dependencies.
    pub file: &'a Path,
    pub failure: &'a LoadErrorKind,
}

impl SharedObject {
    pub fn load(&self) -> Option<&Load> {
        if let LoadStatus::Loaded(load) = &self.status { Some(load) } else { None }
    }

    pub fn works(&self) -> bool {
        self.load().is_some_and(|load| load.errors.is_empty())
    }

    pub fn is_for_other_platform(&self) -> bool {
        matches!(self.status, LoadStatus::OtherPlatform(_))
    }

    pub fn fails(&self) -> bool {
        !self.works() && !matches!(self.status, LoadStatus::Dependency)
    }

    /// Returns whether this is a valid shared object for this architecture and this Python.
    pub fn is_loadable(&self) -> bool {
        matches!(self.status, LoadStatus::Loaded(_) | LoadStatus::Dependency)
    }

    pub fn is_non_optional(&self) -> bool {
        self.need.as_ref().is_some_and(FileNeed::is_non_optional)
    }

    pub fn is_part_of_torch(&self) -> bool {
        self.file.top_level() == "torch" || self.package.name == "torch"
    }

    pub fn links_to_torch(&self) -> bool {
        self.needed.iter().any(|name| libtorch::is_library(name))
    }

    /// Returns whether the file has its own kernels, or links to a CUDA library.
    pub fn is_for_gpu(&self) -> bool {
        self.cuda_major.is_some()
            || self.needed.iter().any(|name| libraries::cuda_library(name).is_some())
    }

    /// Returns whether the file links to torch, directly or not.
    pub fn extends_torch(&self) -> bool {
        let links = |library: &Arc<Library>| library.needed().any(libtorch::is_library);
        self.load().is_some_and(|load| load.group.iter().any(links))
    }

    pub fn lacks_only_torch_or_cuda(&self) -> bool {
        self.load().is_some_and(|load| load.missing_libraries().all(is_torch_or_cuda))
    }

    pub fn non_optional_failures(&self) -> impl Iterator<Item = LoadFailure<'_>> {
        self.load().into_iter().flat_map(move |load| {
            load.errors.iter().filter_map(move |LoadError { object, failure }| {
                let need = self.need_for(failure).filter(|need| need.is_non_optional())?;
                let file = object.as_ref().map_or(&self.file.path, |library| &library.path);
                Some(LoadFailure { root: self, need, load, file, failure })
            })
        })
    }

    fn need_for(&self, failure: &LoadErrorKind) -> Option<&FileNeed> {
        let is_unrelated =
            matches!(failure, LoadErrorKind::Library { name, .. } if !is_torch_or_cuda(name));
        self.need_apart_from_torch.as_ref().filter(|_| is_unrelated).or(self.need.as_ref())
    }
}

fn is_torch_or_cuda(library: &str) -> bool {
    libtorch::is_library(library) || libraries::cuda_library(library).is_some()
}
