//! The list of the checks.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::import::{self, ImportRun};
use super::{
    builds, caches, compilers, driver, gpu_code, integrity, libraries, nvidia, optional, order,
    platform, requirements, symbols, torch_abi, versions,
};
use crate::checks::fault::{Excuse, Fault, Groups};
use crate::checks::{Judgement, Layer, Omission, Problem, Severity, old_severity};
use crate::python::inspect::Unread;
use crate::stack::survey::Survey;
use crate::stack::survey::interpreter::Defect;

/// Findings of one severity and layer are reported in this order.
const CHECKS: &[fn(&Survey) -> Vec<Problem>] = &[
    |survey| each(driver::unknown_versions(survey), Problem::UnknownVersion),
    |survey| each(driver::unsupported_gpus(survey), Problem::UnsupportedGpu),
    |survey| each(driver::too_old(survey), Problem::OldDriver),
    |survey| each(driver::missing_symbols(survey), Problem::MissingDriverSymbols),
    |survey| each(integrity::overwritten(survey), Problem::OverwrittenFile),
    |survey| each(integrity::rival_builds(survey), Problem::RivalBuild),
    |survey| each(integrity::shared(survey), Problem::SharedFile),
    |survey| old_severity::separate(each(integrity::lost(survey), Problem::LostFile)),
    |survey| each(platform::broken_interpreter(survey), Problem::BrokenInterpreter),
    |survey| each(platform::foreign(survey), Problem::ForeignObject),
    |survey| each(platform::damaged(survey), Problem::DamagedObject),
    |survey| each(platform::numpy_1_modules(survey), Problem::Numpy1Module),
    |survey| each(platform::executable_stacks(survey), Problem::ExecutableStack),
    |survey| each(platform::static_tls(survey), Problem::StaticTls),
    |survey| each(torch_abi::mismatches(survey), Problem::TorchMismatch),
    |survey| each(builds::torch_without_cuda(survey), Problem::TorchWithoutCuda),
    |survey| each(builds::missing(survey), Problem::NoCudaBuild),
    |survey| each(nvidia::wrong_libraries(survey), Problem::WrongLibrary),
    |survey| each(nvidia::mixed_parts(survey), Problem::MixedParts),
    |survey| each(libraries::linked(survey), Problem::MissingLibrary),
    |survey| each(libraries::opened_by_name(survey), Problem::MissingLibrary),
    |survey| each(versions::missing(survey), Problem::MissingVersion),
    |survey| each(symbols::missing(survey), Problem::MissingSymbols),
    |survey| each(order::wrong(survey), Problem::ImportOrder),
    |survey| each(requirements::unmet(survey), Problem::UnmetRequirement),
    |survey| each(requirements::companions(survey), Problem::CompanionMismatch),
    |survey| each(requirements::duplicates(survey), Problem::DuplicatePackage),
    |survey| each(gpu_code::missing(survey), Problem::NoGpuCode),
    |survey| each(compilers::unfit(survey), Problem::UnfitCompiler),
    |survey| each(compilers::mismatched(survey), Problem::MismatchedCompiler),
    |survey| each(caches::unusable(survey), Problem::UnusableCache),
    |survey| each(caches::stale(survey), Problem::StaleEntry),
    |survey| each(caches::small_shared_memory(survey), Problem::SmallSharedMemory),
    |survey| each(optional::objects(survey), Problem::OptionalObject),
];

pub fn judge(survey: &Survey) -> Judgement {
    let problems = CHECKS.iter().flat_map(|check| check(survey)).collect_vec();
    Judgement { omissions: omissions(survey, &problems), problems }
}

/// The packages that would meet an error, if they were run.
pub fn users_of_errors(judgement: &Judgement) -> BTreeSet<String> {
    let errors = judgement
        .problems
        .iter()
        .filter(|problem| old_severity::weigh(problem).severity == Severity::Error);
    errors.flat_map(Problem::faults).filter_map(|fault| fault.user()).map(str::to_owned).collect()
}

pub fn excuse_unreached(unreached: &BTreeSet<String>, judgement: &mut Judgement) {
    let faults = judgement.problems.iter_mut().flat_map(Problem::faults_mut);
    for fault in faults.filter(|fault| fault.user().is_some_and(|user| unreached.contains(user))) {
        fault.excuse = Some(Excuse::Unreached);
    }
}

/// Adds what a real import showed to what was predicted.
pub fn judge_import(survey: &Survey, run: &ImportRun, judgement: &mut Judgement) {
    judgement.problems.iter_mut().for_each(|problem| overrule(run, problem));
    let foretells_failure = |problem: &Problem| {
        old_severity::weigh(problem).severity == Severity::Error
            && problem.code().page().layer >= Layer::Packages
    };
    let was_predicted = judgement.problems.iter().any(foretells_failure);
    judgement
        .problems
        .extend(each(import::failures(survey, run, was_predicted), Problem::FailedImport));
    judgement
        .problems
        .extend(each(import::contradictions(survey, run), Problem::ContradictedVerdict));
    judgement.omissions.extend(import::omissions(run));
}

/// What the real interpreter did cannot fail.
fn overrule(run: &ImportRun, problem: &mut Problem) {
    if let Problem::MissingLibrary(faults) = problem {
        let found = faults
            .iter_mut()
            .filter(|fault| run.has_loaded(&fault.search.name) && fault.loaded_file.is_none());
        found.for_each(|fault| fault.excuse = Some(Excuse::Disproved));
    }
    for fault in problem.faults_mut().into_iter().filter(|fault| run.disproves(fault)) {
        fault.excuse = Some(Excuse::Disproved);
    }
}

fn each<T>(groups: Groups<T>, kind: fn(Vec<Fault<T>>) -> Problem) -> Vec<Problem> {
    groups.into_iter().filter(|faults| !faults.is_empty()).map(kind).collect()
}

fn omissions(survey: &Survey, problems: &[Problem]) -> Vec<Omission> {
    let shown =
        |Unread { path, reason, .. }: &Unread| (survey.environment.short(path), reason.clone());
    let unread = survey.unread.iter().map(shown).collect_vec();
    let unparsed = survey.unparsed_requirements.clone();
    let lacks_releases =
        problems.iter().any(|problem| matches!(problem, Problem::TorchMismatch(_)))
            && survey.extensions.fits().values().any(|fit| !fit.unknown.is_empty());
    let all = [
        (!survey.has_interpreter).then_some(Omission::NoInterpreter),
        match &survey.interpreter_defect {
            Some(Defect::UncertainStandardLibrary(prefix)) => {
                Some(Omission::UncertainStandardLibrary(prefix.clone()))
            }
            _ => None,
        },
        (!unread.is_empty()).then_some(Omission::Unread(unread)),
        survey.has_unknown_preloads.then_some(Omission::UnknownTorchPreloads),
        survey
            .assumed_libraries
            .clone()
            .filter(|names| !names.is_empty())
            .map(Omission::AssumedLibraries),
        survey.is_partial().then_some(Omission::AbsentRequirements),
        (!unparsed.is_empty()).then_some(Omission::UnparsedRequirements(unparsed)),
        (!survey.unknown_openers.is_empty())
            .then(|| Omission::UnknownOpeners(survey.unknown_openers.clone())),
        Some(Omission::StructLayouts),
        Some(if survey.environment.installation.is_program {
            Omission::ProgramOpens
        } else {
            Omission::StaticTls
        }),
        driver::omission(survey),
        lacks_releases.then_some(Omission::UnindexedTorch),
        survey.target.capabilities().is_empty().then_some(Omission::NoGpu),
    ];
    all.into_iter().flatten().collect()
}
