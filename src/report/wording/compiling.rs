//! Words for what goes wrong when a package compiles as it runs.

use itertools::Itertools;

use super::evidence::Evidence;
use crate::checks::environment::caches::{SmallSharedMemory, StaleEntry, UnusableCache};
use crate::checks::environment::compilers::{
    Clash, MismatchedCompiler, UnfitCompiler, WrongRelease,
};
use crate::checks::{Fault, Finding, package_names};
use crate::matrix::CompilerTool;
use crate::native::elf::demangle;
use crate::native::loader::Failure;
use crate::source::paths;
use crate::text::{agree, count, list};

pub fn unfit(finding: Finding, unfit: &Fault<UnfitCompiler>) -> Finding {
    let tool = match unfit.rule.tool {
        CompilerTool::CCompiler => "a C compiler",
        CompilerTool::CudaHeaders => "a copy of the CUDA headers",
        CompilerTool::PythonHeaders => "Python.h",
        CompilerTool::LibcudaLink => "libcuda.so",
        CompilerTool::Libdevice => "libdevice",
        CompilerTool::Toolkit => "a CUDA toolkit",
        CompilerTool::Nvcc | CompilerTool::BundledPtxas => "nvcc",
    };
    let finding = match unfit.found {
        Some(WrongRelease { ref path, cuda, gpu, .. }) => finding
            .message(format!(
                "{} compiles with CUDA {cuda}, which does not know {gpu}",
                unfit.title()
            ))
            .detail("compiler", paths::text(path))
            .evidence(Evidence::WrongCompiler { cuda, gpu }),
        None => finding
            .message(format!("{} needs {tool} at run time, and none was found", unfit.title()))
            .evidence(Evidence::MissingCompiler { tool }),
    };
    finding.detail("why", &unfit.rule.reason)
}

pub fn mismatched(finding: Finding, faults: &[Fault<MismatchedCompiler>]) -> Finding {
    let MismatchedCompiler { rule, nvcc, cuda, clash, .. } = &*faults[0];
    let (cuda, compiler) = (cuda.major_minor(), paths::text(nvcc));
    let finding = finding.detail("nvcc", &compiler);
    let finding = match clash {
        Clash::Torch(torch_cuda) => finding
            .message(format!("nvcc is of CUDA {cuda}, but torch was built for CUDA {torch_cuda}"))
            .evidence(Evidence::NvccAndTorch { compiler, cuda, torch_cuda: *torch_cuda }),
        Clash::Gcc(gcc) => finding
            .message(format!(
                "nvcc {cuda} accepts gcc up to {}, and would call gcc {}",
                gcc.limit, gcc.major
            ))
            .detail("gcc", paths::text(&gcc.path))
            .evidence(Evidence::NvccAndGcc {
                compiler,
                cuda,
                gcc: gcc.major,
                newest_gcc: gcc.limit,
            }),
    };
    finding.detail("why", &rule.reason)
}

pub fn unusable_cache(finding: Finding, faults: &[Fault<UnusableCache>]) -> Finding {
    let (users, UnusableCache { mount_point, option, .. }) = (package_names(faults), &*faults[0]);
    let (state, fails) = if *option == "ro" { ("read-only", "store") } else { ("noexec", "load") };
    let folders = faults.iter().map(|fault| paths::text(&fault.folder)).collect_vec();
    finding
        .message(format!(
            "{} is mounted {state}, so {} cannot {fails} what {}",
            mount_point.display(),
            list(&users),
            agree(users.len(), "it compiles", "they compile")
        ))
        .evidence(Evidence::Mount {
            mount_point: paths::text(mount_point),
            option,
            folders: &folders,
        })
        .details("cache", folders)
}

pub fn stale_entries(finding: Finding, faults: &[Fault<StaleEntry>]) -> Finding {
    let lack = |failure: &Failure| match failure {
        Failure::Library { name, .. } => format!("needs {name}"),
        Failure::Version { version, .. } => format!("needs {version}"),
        Failure::Symbols(symbols) => format!("needs {}", demangle::readable(&symbols[0].name)),
        _ => "cannot be loaded here".into(),
    };
    let files = faults.iter().map(|fault| paths::text(&fault.path)).collect_vec();
    let lines =
        files.iter().zip(faults).map(|(file, fault)| format!("{file} {}", lack(&fault.failure)));
    let loads = agree(faults.len(), "loads", "load");
    finding
        .message(format!(
            "{} would reuse {} that no longer {loads}",
            faults[0].title(),
            count(faults.len(), "cached extension")
        ))
        .details("entry", lines)
        .evidence(Evidence::Files { files: &files })
}

pub fn small_shared_memory(
    finding: Finding,
    &SmallSharedMemory { kibibytes, gpus }: &SmallSharedMemory,
) -> Finding {
    finding
        .message(format!(
            "/dev/shm has {} MiB, which is too little for NCCL across {gpus} GPUs",
            kibibytes >> 10
        ))
        .evidence(Evidence::SharedMemory { bytes: kibibytes << 10, gpus })
}
