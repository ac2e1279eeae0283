//! The one place that says how grave a problem is. docs/severity.md lists these rules.
//!
//! The first rule for a fault's kind that applies decides. If none does, the fault is as grave as
//! its file is needed, by the rules in `survey/need_rules.rs`, and without a file it is an error.
//! A problem is as grave as the worst of its faults.

use super::binaries::{self, LinkProblem};
use super::environment::builds::{NoCudaBuild, TorchWithoutCuda};
use super::environment::compilers::{MismatchedCompiler, UnfitCompiler};
use super::environment::driver::{Gap, OldDriver};
use super::environment::gpu_code::NoGpuCode;
use super::environment::import::FailedImport;
use super::environment::integrity::{LostFile, OverwrittenFile};
use super::environment::nvidia::{Flaw, WrongLibrary};
use super::environment::platform::Numpy1Module;
use super::environment::requirements::{DuplicatePackage, Precedence, UnmetRequirement};
use super::environment::versions::MissingVersion;
use super::image::baked_driver::{BakedDriver, Clash};
use super::missing_library::MissingLibrary;
use super::{Excuse, Fault, Problem};
use crate::checks::Severity::{self, Error, Note, Warning};
use crate::checks::{Confidence, Weight};
use crate::machine::host::LIBCUDA;
use crate::matrix::{CompilerTool, Need};
use crate::native::elf::ElfError;
use crate::source::paths;
use crate::stack::survey::FileNeed;
use crate::stack::survey::image::Route;
use crate::stack::survey::opened_by_name::Stake;

pub struct Rule<T> {
    /// Reports show it, so it never changes.
    name: &'static str,
    severity: Severity,
    because: &'static str,
    applies: fn(&Fault<T>) -> bool,
}

const fn rule<T>(
    name: &'static str,
    severity: Severity,
    because: &'static str,
    applies: fn(&Fault<T>) -> bool,
) -> Rule<T> {
    Rule { name, severity, because, applies }
}

const OLD_DRIVER: &[Rule<OldDriver>] = &[
    rule("minor-version-compatibility", Warning, "only newer PTX fails", |old| {
        matches!(old.gap, Gap::Minor)
    }),
    rule(
        "forward-compatibility",
        Warning,
        "a library bridges the gap on data centre GPUs",
        |old| matches!(old.gap, Gap::Bridged(_)),
    ),
];

/// A load that fails on the file is folded in, and makes it an error.
const OVERWRITTEN_FILE: &[Rule<OverwrittenFile>] = &[rule(
    "later-release-stands-in",
    Warning,
    "the file is a later release of the same library, and the driver runs its CUDA too",
    |overwritten| overwritten.stands_in,
)];

/// Images are often slimmed on purpose. A load that misses the file is folded in, and makes it an error.
const LOST_FILE: &[Rule<LostFile>] = &[
    rule("leftover-wheel", Note, "its wheel is for another CUDA major than torch's", |lost| {
        lost.is_leftover
    }),
    rule("lost-test-file", Note, "it is for tests", |lost| {
        lost.file.short.split('/').any(|folder| matches!(folder, "test" | "tests"))
    }),
    rule("lost-library", Warning, "it may have been removed on purpose", |lost| {
        let name = paths::file_name(&lost.file.path);
        let is_module = !name.starts_with("lib") && name.ends_with(".so");
        !is_module && !lost.is_vital && lost.size.is_none() && lost.package_name() != Some("torch")
    }),
];

const NUMPY_1_MODULE: &[Rule<Numpy1Module>] = &[rule(
    "fails-when-used",
    Warning,
    "it is not always loaded, and fails whenever it is",
    |module| !module.need.as_ref().is_some_and(FileNeed::matters),
)];

const WRONG_LIBRARY: &[Rule<WrongLibrary>] =
    &[rule("shadow-suffices", Note, "the copy that wins has all that is needed", |wrong| {
        matches!(wrong.flaw, Flaw::Harmless)
    })];

const OPENED_AT_IMPORT: &str = "its package opens it when it is imported";
const OPENED_FOR_GPU: &str = "without it, its package cannot use the GPU";
const OPENED_BY_PACKAGE: &str =
    "its package opens it by name, and may only lose a feature or the GPU";

const MISSING_LIBRARY: &[Rule<MissingLibrary>] = &[
    rule(
        "installed-for-cpu",
        Note,
        "the package also runs on the CPU, and no GPU is known",
        |missing| missing.means_cpu,
    ),
    rule("opened-at-import", Error, OPENED_AT_IMPORT, |missing| {
        missing.requester.stake() == Some(Stake::Import)
    }),
    rule("opened-for-gpu", Error, OPENED_FOR_GPU, |missing| {
        missing.requester.stake() == Some(Stake::Gpu)
    }),
    rule("opened-by-package", Warning, OPENED_BY_PACKAGE, |missing| {
        missing.requester.stake().is_some()
    }),
];

const MISSING_VERSION: &[Rule<MissingVersion>] =
    &[rule("opened-by-package", Warning, OPENED_BY_PACKAGE, |missing| {
        missing.requester.stake() == Some(Stake::Feature)
    })];

const TORCH_WITHOUT_CUDA: &[Rule<TorchWithoutCuda>] =
    &[rule("gpu-is-for-another", Warning, "another package can use the GPU", |torch| {
        torch.has_other_cuda_user
    })];

const NO_CUDA_BUILD: &[Rule<NoCudaBuild>] =
    &[rule("cpu-build-loads", Warning, "it imports without one, and no GPU is known", |missing| {
        missing.builds.picks_a_file && !missing.has_gpu
    })];

const UNMET_REQUIREMENT: &[Rule<UnmetRequirement>] = &[
    rule(
        "wheel-not-installed",
        Note,
        "the system may have its libraries, and another finding says if not",
        |unmet| unmet.installed.is_none(),
    ),
    rule("declared-only", Warning, "only the package's metadata says so", |_| true),
];

const DUPLICATE_PACKAGE: &[Rule<DuplicatePackage>] = &[
    rule("same-version-twice", Note, "both copies have one version", |copy| !copy.differs),
    rule("venv-over-system", Note, "a venv's own package is meant to come first", |copy| {
        copy.precedence == Precedence::OwnSite
    }),
    rule("hides-other-version", Warning, "the hidden copy may be the one that is meant", |_| true),
];

const NO_GPU_CODE: &[Rule<NoGpuCode>] = &[
    rule(
        "nvidia-library-of-torch",
        Warning,
        "torch loads it, and may not call these kernels",
        |code| code.role.is_nvidias && code.role.is_loaded_with_torch,
    ),
    rule("nvidia-library", Note, "torch does not load it", |code| code.role.is_nvidias),
    rule("kernels-of-torch", Error, "`import torch` loads it", |code| {
        code.role.is_part_of_torch && code.role.is_loaded_with_torch
    }),
    rule("kernels-always-loaded", Error, "its package cannot do without it", |code| {
        code.role.is_required
    }),
    rule("kernels-of-extension", Error, "it has the main kernels of a torch extension", |code| {
        code.role.is_main && code.role.links_to_torch && !code.role.is_for_a_feature
    }),
    rule("main-kernels", Warning, "it has its package's main kernels", |code| code.role.is_main),
    rule(
        "further-kernels",
        Note,
        "its package has others for more GPUs, or it is for one architecture",
        |_| true,
    ),
];

const UNFIT_COMPILER: &[Rule<UnfitCompiler>] = &[
    rule(
        "compiles-every-kernel",
        Error,
        "without the headers, nothing of it runs on the GPU",
        |unfit| unfit.has_gpu && unfit.rule.tool == CompilerTool::CudaHeaders,
    ),
    rule("needed-at-import", Error, "the package does not import without it", |unfit| {
        unfit.rule.tool == CompilerTool::Toolkit
    }),
    rule(
        "compiler-cannot-work",
        Warning,
        "there is a C compiler, and it fails on the package's code",
        |unfit| matches!(unfit.rule.tool, CompilerTool::PythonHeaders | CompilerTool::LibcudaLink),
    ),
    rule(
        "came-with-torch",
        Note,
        "only torch requires the package, and most programs never call it",
        |unfit| unfit.came_with_torch,
    ),
    rule(
        "compiles-on-first-use",
        Warning,
        "the package imports, and fails when it first compiles",
        |_| true,
    ),
];

const MISMATCHED_COMPILER: &[Rule<MismatchedCompiler>] = &[
    rule(
        "nothing-compiles",
        Note,
        "no installed package calls it, and no variable names it",
        |nvcc| nvcc.is_incidental,
    ),
    rule("builds-fail", Warning, "imports work, and what is compiled does not", |_| true),
];

const FAILED_IMPORT: &[Rule<FailedImport>] = &[rule(
    "bundled-extra",
    Warning,
    "it was not named, and is not its package's only module",
    |failed| failed.is_extra,
)];

pub const BAKED_DRIVER: &[Rule<BakedDriver>] = &[
    rule("nvml-only", Warning, "CUDA itself works without NVML", |baked| {
        baked.library.name != LIBCUDA
    }),
    rule("host-may-win", Warning, "the host's library may be the same, or be preferred", |baked| {
        match baked.clash {
            Clash::Stub => matches!(baked.library.route, Route::DefaultFolder),
            clash => clash != Clash::OtherVersion,
        }
    }),
];

/// These two lower what any other rule says.
const DISPROVED: (&str, Severity, &str) =
    ("import-succeeded", Note, "the real interpreter did what was predicted to fail");
const UNREACHED: (&str, Severity, &str) =
    ("no-entry-reaches", Warning, "no entry point imports its package");

/// The weight of each of a problem's faults.
fn weights(problem: &Problem) -> Vec<Weight> {
    by_kind(problem)
        .into_iter()
        .zip(problem.faults())
        .map(|(weight, fault)| excused(weight, fault.excuse))
        .collect()
}

fn by_kind(problem: &Problem) -> Vec<Weight> {
    match problem {
        Problem::OldDriver(faults) => by(OLD_DRIVER, faults),
        Problem::OverwrittenFile(faults) => by(OVERWRITTEN_FILE, faults),
        Problem::LostFile(faults) => by(LOST_FILE, faults),
        Problem::Numpy1Module(faults) => by(NUMPY_1_MODULE, faults),
        Problem::WrongLibrary(faults) => by(WRONG_LIBRARY, faults),
        Problem::MissingLibrary(faults) => by(MISSING_LIBRARY, faults),
        Problem::MissingVersion(faults) => by(MISSING_VERSION, faults),
        Problem::TorchWithoutCuda(faults) => by(TORCH_WITHOUT_CUDA, faults),
        Problem::NoCudaBuild(faults) => by(NO_CUDA_BUILD, faults),
        Problem::UnmetRequirement(faults) => by(UNMET_REQUIREMENT, faults),
        Problem::DuplicatePackage(faults) => by(DUPLICATE_PACKAGE, faults),
        Problem::NoGpuCode(faults) => {
            by(NO_GPU_CODE, faults).into_iter().map(sure_if_harmless).collect()
        }
        Problem::UnfitCompiler(faults) => by(UNFIT_COMPILER, faults),
        Problem::MismatchedCompiler(faults) => by(MISMATCHED_COMPILER, faults),
        Problem::FailedImport(faults) => by(FAILED_IMPORT, faults),

        Problem::UnknownVersion(_) | Problem::SharedFile(_) | Problem::OptionalObject(_) => {
            always(Note, problem)
        }
        Problem::ContradictedVerdict(_)
        | Problem::ImportOrder(_)
        | Problem::RivalBuild(_)
        | Problem::UnusableCache(_)
        | Problem::StaleEntry(_)
        | Problem::SmallSharedMemory(_) => always(Warning, problem),
        Problem::UnsupportedGpu(_)
        | Problem::BrokenInterpreter(_)
        | Problem::UnfitWheel(_)
        | Problem::MixedParts(_)
        | Problem::CompanionMismatch(_) => always(Error, problem),

        Problem::MissingDriverSymbols(_)
        | Problem::ForeignObject(_)
        | Problem::DamagedObject(_)
        | Problem::ExecutableStack(_)
        | Problem::StaticTls(_)
        | Problem::TorchMismatch(_)
        | Problem::MissingSymbols(_) => problem.faults().into_iter().map(by_need).collect(),
    }
}

pub fn weigh(problem: &Problem) -> Weight {
    worst(problem).1
}

/// The position of the fault that decides a problem's weight, and that weight.
pub fn worst(problem: &Problem) -> (usize, Weight) {
    let each = weights(problem).into_iter().enumerate();
    let worst =
        each.max_by_key(|(_, weight)| (weight.severity, weight.confidence == Confidence::Certain));
    worst.expect("a problem has a fault")
}

/// Parts problems so that the faults of each have one severity.
pub(super) fn separate(problems: Vec<Problem>) -> Vec<Problem> {
    let parts =
        |problem: &Problem| problem.split(weights(problem).iter().map(|weight| weight.severity));
    problems.iter().flat_map(parts).map(|(_, part)| part).collect()
}

pub fn weigh_fault<T>(rules: &[Rule<T>], fault: &Fault<T>) -> Weight {
    let of_file = by_need(fault);
    match rules.iter().find(|rule| (rule.applies)(fault)) {
        Some(&Rule { name, severity, because, .. }) => {
            Weight { severity, rule: name, reason: because.into(), ..of_file }
        }
        None => of_file,
    }
}

pub fn weigh_link(problem: &LinkProblem) -> Weight {
    Weight::plain(if matches!(problem, LinkProblem::NothingLinked) { Warning } else { Error })
}

/// For a file that `abi` was given and could not parse.
pub fn weigh_unparsed(error: &ElfError) -> Weight {
    Weight::plain(if binaries::is_damage(error) { Error } else { Note })
}

fn by<T>(rules: &[Rule<T>], faults: &[Fault<T>]) -> Vec<Weight> {
    faults.iter().map(|fault| weigh_fault(rules, fault)).collect()
}

fn always(severity: Severity, problem: &Problem) -> Vec<Weight> {
    problem
        .faults()
        .iter()
        .map(|fault| Weight { confidence: fault.confidence, ..Weight::plain(severity) })
        .collect()
}

fn by_need<T: ?Sized>(fault: &Fault<T>) -> Weight {
    let Some(FileNeed { rule, level, confidence, reason, .. }) = fault.need.clone() else {
        return Weight { confidence: fault.confidence, ..Weight::plain(Error) };
    };
    let severity = match level {
        Need::Optional => Note,
        Need::Feature => Warning,
        Need::Required => Error,
    };
    let confidence =
        if fault.confidence == Confidence::Likely { fault.confidence } else { confidence };
    Weight { severity, confidence, rule, reason }
}

/// That kernels are missing is certain. The doubt is only whether they will be called.
fn sure_if_harmless(weight: Weight) -> Weight {
    if weight.severity == Note {
        Weight { confidence: Confidence::Certain, ..weight }
    } else {
        weight
    }
}

fn excused(weight: Weight, excuse: Option<Excuse>) -> Weight {
    let (rule, severity, reason) = match excuse {
        Some(Excuse::Disproved) => DISPROVED,
        Some(Excuse::Unreached) => UNREACHED,
        None => return weight,
    };
    if severity < weight.severity {
        Weight { severity, rule, reason: reason.into(), ..weight }
    } else {
        weight
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    fn rows<T>(rules: &[Rule<T>]) -> Vec<(&'static str, Severity)> {
        rules.iter().map(|rule| (rule.name, rule.severity)).collect()
    }

    #[test]
    fn the_manual_lists_every_rule_in_order_with_its_severity() {
        let of_file = |(rule, level)| {
            let need = Some(FileNeed {
                rule,
                level,
                confidence: Confidence::Certain,
                reason: String::new(),
                importer: None,
            });
            (
                rule,
                by_need(&Fault { need, ..Fault::new(crate::checks::Code::MissingSymbol, ()) })
                    .severity,
            )
        };
        let tables = [
            crate::stack::survey::need_rules().map(of_file).collect(),
            rows(OLD_DRIVER),
            rows(OVERWRITTEN_FILE),
            rows(LOST_FILE),
            rows(NUMPY_1_MODULE),
            rows(WRONG_LIBRARY),
            rows(MISSING_LIBRARY),
            rows(MISSING_VERSION),
            rows(TORCH_WITHOUT_CUDA),
            rows(NO_CUDA_BUILD),
            rows(UNMET_REQUIREMENT),
            rows(DUPLICATE_PACKAGE),
            rows(NO_GPU_CODE),
            rows(UNFIT_COMPILER),
            rows(MISMATCHED_COMPILER),
            rows(FAILED_IMPORT),
            rows(BAKED_DRIVER),
            [DISPROVED, UNREACHED].map(|(name, severity, _)| (name, severity)).into(),
            [Error, Warning, Note].map(|severity| (Weight::plain(severity).rule, severity)).into(),
        ];
        let in_code = tables
            .concat()
            .into_iter()
            .dedup()
            .map(|(name, severity)| format!("{name} {severity}"));
        let manual = include_str!("../../docs/severity.md").lines();
        let in_manual = manual.filter_map(|line| {
            let (name, rest) = line.strip_prefix("| `")?.split_once("` | ")?;
            Some(format!("{name} {}", rest.split([' ', ',']).next()?))
        });
        assert_eq!(in_manual.collect_vec(), in_code.collect_vec());
    }
}
