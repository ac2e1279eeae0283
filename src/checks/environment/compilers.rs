//! Packages that compile as they run: is the compiler there, and does it know the GPU?

use std::path::PathBuf;

use crate::checks::Code;
use crate::checks::fault::{Fault, Groups, grouped, separately};
use crate::cuda::Capability;
use crate::matrix::{Compiler, CompilerTool, Missed, gpus};
use crate::stack::survey::Survey;
use crate::stack::survey::compilers::CompilerUse;
use crate::stack::survey::tools::HostCompiler;
use crate::version::Version;

/// A compiler that a package needs at run time, which is missing or does not know a GPU.
#[derive(Debug, Clone)]
pub struct UnfitCompiler {
    pub rule: &'static Compiler,
    /// `None` if none was found.
    pub found: Option<WrongRelease>,
    /// The driver's library, if what is missing is the link to it.
    pub libcuda: Option<PathBuf>,
    /// Whether nothing but torch requires the package.
    pub came_with_torch: bool,
    pub has_gpu: bool,
}

/// The newest compiler that was found, and a GPU that it does not know.
#[derive(Debug, Clone)]
pub struct WrongRelease {
    pub path: PathBuf,
    pub cuda: Version,
    pub gpu: Capability,
    /// The nearest release that knows it.
    pub wanted: Version,
}

/// An nvcc that does not go with torch, or with the gcc that it would call.
#[derive(Debug, Clone)]
pub struct MismatchedCompiler {
    pub rule: &'static Compiler,
    pub nvcc: PathBuf,
    pub cuda: Version,
    pub clash: Clash,
    /// Whether only extensions that the user builds would meet it, and no variable chose it.
    pub is_incidental: bool,
}

#[derive(Debug, Clone)]
pub enum Clash {
    /// With torch's CUDA.
    Torch(Version),
    Gcc(HostCompiler),
}

pub(super) fn unfit(survey: &Survey) -> Groups<UnfitCompiler> {
    let has_gpu = !survey.target.gpus.is_empty();
    separately(survey.compilers.iter().flat_map(|compiler| {
        let CompilerUse { rule, package, libcuda, .. } = compiler;
        let fault = move |code, found| {
            let users = survey.markers.requirements_on(&package.name, &survey.environment.packages);
            let came_with_torch =
                !users.is_empty() && users.iter().all(|(user, _)| user.name == "torch");
            let libcuda = libcuda.clone();
            Fault::new(code, UnfitCompiler { rule, found, libcuda, came_with_torch, has_gpu })
                .of(package.clone())
        };
        let is_of_base = matches!(rule.tool, CompilerTool::CCompiler | CompilerTool::Toolkit);
        let is_missing = compiler.found.is_empty()
            && (rule.missed == Missed::Always || rule.missed == Missed::WithGpu && has_gpu)
            && rule.tool != CompilerTool::BundledPtxas
            && !(is_of_base && survey.base_needs.is_some())
            && !survey.is_partial();
        let gpus =
            survey.target.capabilities().into_iter().filter(|_| rule.missed != Missed::Never);
        let wrong = gpus.filter_map(|gpu| wrong_release(compiler, gpu));
        let missing = is_missing.then(|| fault(Code::CompilerMissing, None));
        missing.into_iter().chain(wrong.map(move |wrong| fault(Code::CompilerTooOld, Some(wrong))))
    }))
}

/// Every package finds the same nvcc, so each clash is one problem.
pub(super) fn mismatched(survey: &Survey) -> Groups<MismatchedCompiler> {
    let faults = survey.compilers.iter().filter(|it| it.rule.tool == CompilerTool::Nvcc).flat_map(
        |compiler| {
            let found = compiler.found.iter().filter_map(|(nvcc, cuda)| Some((nvcc, (*cuda)?)));
            let is_used = compiler.package.name != "torch" || survey.torch_cuda().is_some();
            found.filter(move |_| is_used).flat_map(move |(nvcc, cuda)| {
                let torch =
                    survey.torch_cuda().filter(|own| own.major() != cuda.major()).map(Clash::Torch);
                let gcc = compiler
                    .host_compiler
                    .clone()
                    .filter(|gcc| gcc.major > gcc.limit)
                    .map(Clash::Gcc);
                torch.into_iter().chain(gcc).map(move |clash| {
                    let is_incidental =
                        compiler.rule.missed == Missed::Never && !compiler.is_chosen;
                    let mismatch = MismatchedCompiler {
                        rule: compiler.rule,
                        nvcc: nvcc.clone(),
                        cuda,
                        clash,
                        is_incidental,
                    };
                    Fault::new(Code::CompilerMismatch, mismatch).of(compiler.package.clone())
                })
            })
        },
    );
    grouped(faults, |fault| matches!(fault.clash, Clash::Gcc(_)))
}

fn wrong_release(compiler: &CompilerUse, gpu: Capability) -> Option<WrongRelease> {
    let generation = gpus::generation(gpu)?;
    let knows = |cuda: Version| {
        cuda >= generation.first_cuda && generation.last_cuda.is_none_or(|last| cuda <= last)
    };
    let releases = compiler.found.iter().filter_map(|(path, cuda)| Some((path, (*cuda)?)));
    if releases.clone().any(|(_, cuda)| knows(cuda)) {
        return None;
    }
    let (path, cuda) = releases.max_by_key(|(_, cuda)| *cuda)?;
    let wanted = generation.last_cuda.filter(|&last| cuda > last).unwrap_or(generation.first_cuda);
    Some(WrongRelease { path: path.clone(), cuda, gpu, wanted })
}
