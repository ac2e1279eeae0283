//! What is known of each shared object.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::need::FileNeed;
use super::startup::WrongOrder;
use crate::matrix::{Need, libraries};
use crate::native::elf::ElfError;
use crate::native::elf::fatbin::GpuCode;
use crate::native::libtorch;
use crate::native::loader::{Failure, Library, Load, LoadError};
use crate::python::inspect::{Package, PackageId};
use crate::python::torch::layouts::Layout;
use crate::python::NativeFile;
use crate::source::FileId;

/// One of an environment's shared objects, and what became of loading it.
#[derive(Debug)]
pub struct SharedObject {
    pub file: NativeFile,
    pub owner: Option<Arc<Package>>,
    /// Its owner or, for a file that none owns, its top-level folder.
    pub package: PackageId,
    /// The same for each of its variants.
    pub family: String,
    pub status: Status,
    /// `None` if it has no tables that can be read.
    pub id: Option<FileId>,
    /// Its `DT_NEEDED` entries.
    pub needed: Vec<String>,
    /// Its `DT_RUNPATH` or `DT_RPATH`.
    pub run_path: String,
    /// How many symbols it imports.
    pub references: usize,
    /// Whether `import` can load it, as opposed to `ctypes` or another library.
    pub is_module: bool,
    /// The functions of libcuda that it binds to when it is loaded.
    pub driver_imports: Vec<String>,
    /// Read only when there is a GPU to hold it against.
    pub gpu_code: GpuCode,
    /// The toolkit of its GPU code. Read only if it links to no CUDA runtime, which would tell.
    pub cuda_major: Option<u32>,
    /// Set if its package does not see to the order itself.
    pub wrong_order: Option<WrongOrder>,
    pub needs_numpy_1: bool,
    /// The layouts of torch's types that it is known to have been built with.
    pub layouts: Vec<Layout>,
    /// Known for the files about which a check may have something to say.
    pub need: Option<FileNeed>,
    /// Its need if it did fit torch, which is what its other faults are judged by.
    pub need_apart_from_torch: Option<FileNeed>,
    /// Whether it loads only because a library is assumed to come with the base system.
    pub leans_on_base: bool,
    /// For such a file, the need that it would be found to have on a system without those libraries.
    pub need_on_bare_base: Option<Need>,
}

/// How a shared object takes part in the survey.
#[derive(Debug)]
pub enum Status {
    /// Loaded in its own right. Whatever the driver supplies counts as present.
    Loaded(Load),
    /// Judged as part of the loads that bring it in.
    Dependency,
    /// Built for the machine or Python that is named.
    Foreign(String),
    Unusable(ElfError),
}

/// A file's path, with the name that reports show for it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct FileName {
    pub path: PathBuf,
    /// From `site-packages` on, if it lies there.
    pub short: String,
}

/// One failure in the load of a file that matters.
#[derive(Debug, Clone, Copy)]
pub struct LoadFailure<'a> {
    /// The file that was being loaded.
    pub root: &'a SharedObject,
    pub need: &'a FileNeed,
    pub load: &'a Load,
    /// The file in that load that lacks something.
    pub file: &'a Path,
    pub failure: &'a Failure,
}

impl SharedObject {
    pub fn load(&self) -> Option<&Load> {
        if let Status::Loaded(load) = &self.status { Some(load) } else { None }
    }

    pub fn works(&self) -> bool {
        self.load().is_some_and(|load| load.errors.is_empty())
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self.status, Status::Foreign(_))
    }

    pub fn fails(&self) -> bool {
        !self.works() && !matches!(self.status, Status::Dependency)
    }

    /// Whether it is a shared object for this machine and this Python.
    pub fn is_loadable(&self) -> bool {
        matches!(self.status, Status::Loaded(_) | Status::Dependency)
    }

    pub fn matters(&self) -> bool {
        self.need.as_ref().is_some_and(FileNeed::matters)
    }

    pub fn is_part_of_torch(&self) -> bool {
        self.file.top_level() == "torch" || self.package.name == "torch"
    }

    pub fn links_to_torch(&self) -> bool {
        self.needed.iter().any(|name| libtorch::is_library(name))
    }

    /// Whether it has kernels of its own, or links to a CUDA library.
    pub fn is_for_gpu(&self) -> bool {
        self.cuda_major.is_some()
            || self.needed.iter().any(|name| libraries::cuda_library(name).is_some())
    }

    /// Whether it links to torch, directly or not.
    pub fn extends_torch(&self) -> bool {
        let links = |library: &Arc<Library>| library.needed().any(libtorch::is_library);
        self.load().is_some_and(|load| load.group.iter().any(links))
    }

    pub fn lacks_only_torch_or_cuda(&self) -> bool {
        self.load().is_some_and(|load| load.missing_libraries().all(is_of_torch_or_cuda))
    }

    pub fn failures_that_matter(&self) -> impl Iterator<Item = LoadFailure<'_>> {
        self.load().into_iter().flat_map(move |load| {
            load.errors.iter().filter_map(move |LoadError { object, failure }| {
                let need = self.need_for(failure).filter(|need| need.matters())?;
                let file = object.as_ref().map_or(&self.file.path, |library| &library.path);
                Some(LoadFailure { root: self, need, load, file, failure })
            })
        })
    }

    fn need_for(&self, failure: &Failure) -> Option<&FileNeed> {
        let is_unrelated =
            matches!(failure, Failure::Library { name, .. } if !is_of_torch_or_cuda(name));
        self.need_apart_from_torch.as_ref().filter(|_| is_unrelated).or(self.need.as_ref())
    }
}

fn is_of_torch_or_cuda(library: &str) -> bool {
    libtorch::is_library(library) || libraries::cuda_library(library).is_some()
}
