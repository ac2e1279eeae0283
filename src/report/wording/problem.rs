//! Which words each kind of problem gets.

use super::evidence::Evidence;
use super::{compiling, files, gpu, import, libraries, requirements, symbols, torch};
use crate::checks::{Excuse, Finding, Problem, old_severity};
use crate::python::torch::releases::Releases;

pub fn finding(problem: &Problem, releases: &Releases) -> Finding {
    let (worst, weight) = old_severity::worst(problem);
    let faults = problem.faults();
    let mut finding = Finding::weighed(weight, problem.code())
        .package(faults[0].package_name())
        .explains(faults.iter().flat_map(|fault| fault.explains.clone()))
        .follows_from(faults.iter().flat_map(|fault| fault.follows_from.clone()));
    finding.packages.extend(problem.packages().into_iter().map(str::to_owned));
    if let Some(need) = &faults[worst].need {
        finding = finding.evidence(Evidence::Need { matters_because: &need.reason });
    }
    let finding = match problem {
        Problem::UnknownVersion(faults) => gpu::unknown_version(finding, &faults[0]),
        Problem::UnsupportedGpu(faults) => gpu::unsupported(finding, &faults[0]),
        Problem::OldDriver(faults) => gpu::old_driver(finding, faults),
        Problem::MissingDriverSymbols(faults) => gpu::missing_driver_symbols(finding, faults),
        Problem::NoGpuCode(faults) => gpu::no_code(finding, faults, &faults[worst]),
        Problem::UnfitCompiler(faults) => compiling::unfit(finding, &faults[0]),
        Problem::MismatchedCompiler(faults) => compiling::mismatched(finding, faults),
        Problem::UnusableCache(faults) => compiling::unusable_cache(finding, faults),
        Problem::StaleEntry(faults) => compiling::stale_entries(finding, faults),
        Problem::SmallSharedMemory(faults) => compiling::small_shared_memory(finding, &faults[0]),
        Problem::OverwrittenFile(faults) => files::overwritten(finding, faults),
        Problem::SharedFile(faults) => files::shared(finding, faults),
        Problem::LostFile(faults) => files::lost(finding, faults),
        Problem::BrokenInterpreter(faults) => files::broken_interpreter(finding, &faults[0]),
        Problem::ForeignObject(faults) => files::foreign(finding, faults),
        Problem::DamagedObject(faults) => files::damaged(finding, faults),
        Problem::Numpy1Module(faults) => files::numpy_1(finding, faults),
        Problem::ExecutableStack(faults) => files::executable_stack(finding, faults),
        Problem::StaticTls(faults) => files::static_tls(finding, faults),
        Problem::UnfitWheel(faults) => files::unfit_wheel(finding, &faults[0]),
        Problem::RivalBuild(faults) => files::rival_builds(finding, faults),
        Problem::TorchWithoutCuda(faults) => torch::without_cuda(finding, &faults[0]),
        Problem::NoCudaBuild(faults) => torch::no_cuda_build(finding, &faults[0]),
        Problem::ImportOrder(faults) => import::order(finding, faults),
        Problem::OptionalObject(faults) => files::optional(finding, faults),
        Problem::TorchMismatch(faults) => torch::mismatch(finding, faults, releases),
        Problem::WrongLibrary(faults) => libraries::wrong(finding, faults),
        Problem::MixedParts(faults) => libraries::mixed(finding, &faults[0]),
        Problem::MissingLibrary(faults) => libraries::missing(finding, faults),
        Problem::MissingVersion(faults) => libraries::missing_version(finding, faults),
        Problem::MissingSymbols(faults) => symbols::missing(finding, faults),
        Problem::UnmetRequirement(faults) => requirements::unmet(finding, faults),
        Problem::CompanionMismatch(faults) => requirements::companions(finding, faults),
        Problem::DuplicatePackage(faults) => requirements::duplicates(finding, faults),
        Problem::FailedImport(faults) => import::failed(finding, &faults[0]),
        Problem::ContradictedVerdict(faults) => import::contradicted(finding, &faults[0]),
    };
    let excuse = faults[worst].excuse.map(|excuse| match excuse {
        Excuse::Unreached => "no entry point imports it; --entry names yours",
        Excuse::Disproved => "it worked in the real interpreter",
    });
    finding.details("but", excuse.map(str::to_owned))
}
