//! Which fixes each kind of problem gets, the best first.

use super::missing_library::{self, Supply};
use super::{builds, compiling, conda, files, gpu, program, requirements, torch, wrong_library};
use crate::checks::binaries::LinkProblem;
use crate::checks::environment::import::FailedImport;
use crate::checks::{Code, Fix, Problem};
use crate::python::torch::fit::Fit;
use crate::python::torch::releases::Releases;
use crate::stack::survey::Survey;
use crate::stack::survey::linkage::Linkage;

pub fn fixes(problem: &Problem, survey: &Survey) -> Vec<Fix> {
    if survey.environment.installation.is_program {
        return program::fixes(problem, by_kind(problem, survey), survey);
    }
    let wants_cuda = matches!(problem, Problem::TorchWithoutCuda(_) | Problem::OldDriver(_))
        || problem.code() == Code::CpuOnlyTorch;
    let route = |step| conda::route(step, &survey.environment, wants_cuda);
    let routed = |fix: Fix| Fix { steps: fix.steps.into_iter().flat_map(route).collect(), ..fix };
    by_kind(problem, survey).into_iter().map(routed).collect()
}

fn by_kind(problem: &Problem, survey: &Survey) -> Vec<Fix> {
    match problem {
        Problem::UnsupportedGpu(faults) => gpu::unsupported(&faults[0]),
        Problem::OldDriver(faults) => gpu::old_driver(faults, survey),
        Problem::MissingDriverSymbols(faults) => gpu::missing_driver_symbols(&faults[0], survey),
        Problem::NoGpuCode(faults) => gpu::no_code(problem, faults, survey),
        Problem::UnfitCompiler(faults) => compiling::unfit(&faults[0], survey),
        Problem::MismatchedCompiler(faults) => compiling::mismatched(&faults[0]),
        Problem::UnusableCache(faults) => compiling::unusable_cache(faults),
        Problem::StaleEntry(faults) => compiling::stale_entries(faults),
        Problem::SmallSharedMemory(_) => compiling::small_shared_memory(),
        Problem::OverwrittenFile(faults) => files::overwritten(faults, survey),
        Problem::LostFile(faults) => files::reinstall(faults, survey),
        Problem::ForeignObject(faults) => files::reinstall(faults, survey),
        Problem::DamagedObject(faults) => files::reinstall(faults, survey),
        Problem::BrokenInterpreter(faults) => files::broken_interpreter(&faults[0], survey),
        Problem::ExecutableStack(faults) => files::executable_stacks(faults),
        Problem::StaticTls(faults) => files::static_tls(&faults[0]),
        Problem::UnfitWheel(_) => vec![Fix::advice(
            "build it for this Python and processor, or name another `environment`",
        )],
        Problem::RivalBuild(faults) => files::rival_builds(faults, survey),
        Problem::TorchWithoutCuda(_) => builds::cuda_torch(survey),
        Problem::NoCudaBuild(faults) => builds::missing(&faults[0]),
        Problem::ImportOrder(faults) => wrong_library::import_order(faults),
        Problem::TorchMismatch(faults) => torch::for_mismatch(faults, survey),
        Problem::MissingLibrary(faults) => missing_library::fixes(faults, &Supply::of(survey)),
        Problem::WrongLibrary(faults) => wrong_library::nvidia(&faults[0], survey),
        Problem::MixedParts(faults) => wrong_library::mixed(&faults[0], survey),
        Problem::MissingVersion(faults) => wrong_library::missing_version(faults, survey),
        Problem::MissingSymbols(faults) => wrong_library::missing_symbols(faults, survey),
        Problem::Numpy1Module(faults) => requirements::numpy(faults, survey),
        Problem::UnmetRequirement(faults) => requirements::unmet(faults),
        Problem::CompanionMismatch(faults) => requirements::companions(faults, survey),
        Problem::DuplicatePackage(faults) => requirements::duplicates(faults, survey),
        Problem::FailedImport(faults) => vec![failed_import(&faults[0])],
        Problem::UnknownVersion(_)
        | Problem::SharedFile(_)
        | Problem::OptionalObject(_)
        | Problem::ContradictedVerdict(_) => Vec::new(),
    }
}

/// Parts a problem that no one fix fixes: one wrong torch, where no torch would be right for all.
pub fn separate(problem: Problem, survey: &Survey) -> Vec<Problem> {
    match &problem {
        Problem::TorchMismatch(faults) if !torch::serves_all(faults, survey) => {
            let mut parts = problem.split(faults.iter().map(|fault| fault.package_name()));
            parts.sort_by_key(|(package, _)| *package);
            parts.into_iter().map(|(_, part)| part).collect()
        }
        _ => vec![problem],
    }
}

/// `fit` is the consumer's, if the problem is with torch.
pub fn for_link(
    problem: &LinkProblem,
    linkage: &Linkage,
    fit: Option<&Fit>,
    releases: &Releases,
) -> Vec<Fix> {
    let advice = match problem {
        LinkProblem::OtherProcessor { .. } => "use builds for one processor".into(),
        LinkProblem::MissingVersions(_) => {
            "use a newer provider, or rebuild against this one".into()
        }
        LinkProblem::NothingLinked => "check the order: the consumer comes first".into(),
        LinkProblem::CpuOnlyTorch(_) | LinkProblem::MissingSymbols(_) => {
            format!("rebuild {} against {}", linkage.title, linkage.provided())
        }
    };
    let other_torch = fit.and_then(|fit| torch::for_binaries(&linkage.title, fit, releases));
    other_torch.into_iter().chain([Fix::advice(advice)]).collect()
}

fn failed_import(failed: &FailedImport) -> Fix {
    let read = "pipe the traceback to `stackcheck explain -`; --format json has it whole";
    Fix::advice(match failed {
        FailedImport { is_extra: true, .. } => format!("if you use it, {read}"),
        _ if failed.is_absent() => "check its name, or install it".into(),
        FailedImport { was_predicted: true, .. } => "fix the other errors first".into(),
        _ => read.into(),
    })
}
