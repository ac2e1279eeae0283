//! The places where running code keeps its files: compile caches, and shared memory.

use std::path::PathBuf;

use crate::checks::Code;
use crate::checks::fault::{Fault, Groups, by_package, grouped, separately};
use crate::matrix::Need;
use crate::native::loader::Failure;
use crate::stack::survey::Survey;

/// Docker's default.
const SMALL_SHARED_MEMORY_KIB: u64 = 64 << 10;

/// A compile cache on a mount that does not allow its use.
#[derive(Debug, Clone)]
pub struct UnusableCache {
    pub folder: PathBuf,
    pub variable: &'static str,
    pub mount_point: PathBuf,
    /// `ro` or `noexec`.
    pub option: &'static str,
}

/// An entry of a compile cache that would be used again, and does not load.
#[derive(Debug, Clone)]
pub struct StaleEntry {
    pub path: PathBuf,
    pub failure: Failure,
}

#[derive(Debug, Clone)]
pub struct SmallSharedMemory {
    pub kibibytes: u64,
    pub gpus: usize,
}

/// One problem for each mount.
pub(super) fn unusable(survey: &Survey) -> Groups<UnusableCache> {
    let faults = survey
        .caches
        .iter()
        .filter(|cache| survey.uses_cuda || cache.package.name != "torch")
        .filter_map(|cache| {
            let mount = cache.mount.as_ref()?;
            let option = ["noexec", "ro"].into_iter().find(|option| mount.has(option))?;
            let unusable = UnusableCache {
                folder: cache.folder.clone(),
                variable: cache.variable,
                mount_point: mount.point.clone(),
                option,
            };
            // A read-only cache may hold all that is needed.
            Some(
                Fault::new(Code::CacheUnusable, unusable)
                    .of(cache.package.clone())
                    .likely_if(option == "ro"),
            )
        });
    grouped(faults, |fault| fault.mount_point.clone())
}

pub(super) fn stale(survey: &Survey) -> Groups<StaleEntry> {
    // Nothing that links to torch loads while torch itself does not.
    let torch_fails = survey.objects.iter().any(|it| {
        it.is_part_of_torch()
            && it.fails()
            && it.need.as_ref().is_some_and(|need| need.level == Need::Required)
    });
    by_package(survey.caches.iter().filter(|_| !torch_fails).flat_map(|cache| {
        cache.stale.iter().map(|(path, load)| {
            let entry = StaleEntry { path: path.clone(), failure: load.errors[0].failure.clone() };
            Fault::new(Code::StaleCachedExtension, entry).of(cache.package.clone()).likely_if(true)
        })
    }))
}

pub(super) fn small_shared_memory(survey: &Survey) -> Groups<SmallSharedMemory> {
    let size = survey.shared_memory.as_ref().and_then(|mount| mount.kibibytes());
    let gpus = survey.target.gpus.len();
    let has_nccl =
        || survey.cuda_libraries().iter().any(|library| library.name().starts_with("libnccl."));
    let small = size.filter(|size| *size <= SMALL_SHARED_MEMORY_KIB && gpus > 1 && has_nccl());
    separately(small.map(|kibibytes| {
        Fault::new(Code::SharedMemorySmall, SmallSharedMemory { kibibytes, gpus }).likely_if(true)
    }))
}
