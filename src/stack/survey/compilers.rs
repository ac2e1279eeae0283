//! The compilers that packages call as they run.

use std::path::PathBuf;

use super::tools::{HostCompiler, Toolbox};
use crate::matrix::{Compiler, CompilerTool, PACKAGES};
use crate::python::inspect::PackageId;
use crate::version::Version;

/// A package's need for one compiler, and what there is to meet it.
#[derive(Debug)]
pub struct CompilerUse {
    pub package: PackageId,
    pub rule: &'static Compiler,
    /// Each program that the package may call, with its CUDA version if that was read.
    pub found: Vec<(PathBuf, Option<Version>)>,
    /// Whether `CUDA_HOME` or `CUDA_PATH` is set.
    pub is_chosen: bool,
    /// For nvcc, the gcc that it would call.
    pub host_compiler: Option<HostCompiler>,
    /// For the link to libcuda, the library that it would lead to.
    pub libcuda: Option<PathBuf>,
}

pub(super) fn find_all(toolbox: Toolbox, has_gpu: bool) -> Vec<CompilerUse> {
    let packages = &toolbox.environment.packages;
    let find = |rule: &'static Compiler| {
        let package =
            packages.get(&rule.package).filter(|package| package.is_within(&rule.versions))?;
        if rule.unless.as_ref().is_some_and(|prebuilt| packages.get(prebuilt).is_some()) {
            return None;
        }
        let (programs, is_nvcc) =
            (toolbox.find(rule.tool, package)?, rule.tool == CompilerTool::Nvcc);
        let wants_version = is_nvcc || (rule.tool == CompilerTool::BundledPtxas && has_gpu);
        let with_version = |program: &PathBuf| {
            (
                program.clone(),
                wants_version.then(|| toolbox.inspector.cuda_release(program)).flatten(),
            )
        };
        Some(CompilerUse {
            package: package.id(),
            rule,
            found: programs.iter().map(with_version).collect(),
            is_chosen: toolbox.chosen_home().is_some(),
            host_compiler: programs
                .first()
                .filter(|_| is_nvcc)
                .and_then(|nvcc| toolbox.host_compiler(nvcc)),
            libcuda: (rule.tool == CompilerTool::LibcudaLink)
                .then(|| toolbox.libcudas().into_iter().next())
                .flatten(),
        })
    };
    PACKAGES.compilers.iter().filter_map(find).collect()
}
