//! Finds the compilers that packages call at run time.

use std::path::PathBuf;

use super::tools::{HostCompiler, ToolLocator};
use crate::matrix::{CompilerRule, CompilerTool, PACKAGES};
use crate::python::inspect::PackageId;
use crate::version::Version;

/// A compiler that a package needs, and the programs that were found for it.
#[derive(Debug)]
pub struct CompilerUse {
    pub package: PackageId,
    pub rule: &'static CompilerRule,
    /// Each program that the package may call, with its CUDA version if that was read.
    pub found: Vec<(PathBuf, Option<Version>)>,
    /// Whether `CUDA_HOME` or `CUDA_PATH` is set.
    pub is_cuda_home_set: bool,
    /// For nvcc, the gcc that it would call.
    pub host_compiler: Option<HostCompiler>,
    /// If the tool is the `libcuda.so` symlink, the library that the symlink should point to.
    pub libcuda: Option<PathBuf>,
}

pub(super) fn find_all(locator: ToolLocator, has_gpu: bool) -> Vec<CompilerUse> {
    let packages = &locator.environment.packages;
    let find = |rule: &'static CompilerRule| {
        let package =
            packages.get(&rule.package).filter(|found| found.satisfies(&rule.versions))?;
        if rule.unless.as_ref().is_some_and(|prebuilt| packages.get(prebuilt).is_some()) {
            return None;
        }
        let programs = locator.find(rule.tool, package)?;
        let is_nvcc = rule.tool == CompilerTool::Nvcc;
        let nvcc = programs.first().filter(|_| is_nvcc);
        let wants_version = is_nvcc || (rule.tool == CompilerTool::BundledPtxas && has_gpu);
        let version = |path| wants_version.then(|| locator.inspector.cuda_release(path)).flatten();
        let libcuda_paths =
            (rule.tool == CompilerTool::LibcudaLink).then(|| locator.libcuda_paths());
        Some(CompilerUse {
            package: package.id(),
            rule,
            found: programs.iter().map(|path| (path.clone(), version(path))).collect(),
            is_cuda_home_set: locator.configured_cuda_home().is_some(),
            host_compiler: nvcc.and_then(|nvcc| locator.host_compiler(nvcc)),
            libcuda: libcuda_paths.into_iter().flatten().next(),
        })
    };
    PACKAGES.compilers.iter().filter_map(find).collect()
}
