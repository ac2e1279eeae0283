//! Words for extensions that were built for another torch.

use itertools::Itertools;

use super::evidence::Evidence;
use super::symbols::Unbound;
use crate::checks::environment::builds::{NoCudaBuild, TorchWithoutCuda};
use crate::checks::environment::torch_abi::{Conflict, Mismatch, TorchMismatch};
use crate::checks::{Fault, Finding, package_names, packages};
use crate::matrix::libraries;
use crate::python::torch::Build;
use crate::python::torch::releases::Releases;
use crate::text::{agree, list, some};

pub fn mismatch(finding: Finding, faults: &[Fault<TorchMismatch>], releases: &Releases) -> Finding {
    let (names, torch) = (package_names(faults), faults[0].torch.as_ref());
    let subject =
        format!("{} {} built for", list(packages(faults)), agree(names.len(), "was", "were"));
    let fitting = faults.iter().filter_map(|fault| fault.fitting_releases.clone());
    let fitting = fitting.reduce(|a, b| &a & &b).unwrap_or_default();
    let files = faults.iter().map(|fault| fault.file.clone()).unique().collect_vec();
    let in_files = |finding: Finding| {
        finding.evidence(Evidence::Files { files: &files }).details("in", files.clone())
    };

    let finding = match (faults[0].kind, torch) {
        (Mismatch::Release, Some(torch)) => {
            let built_for = match releases.describe(&fitting) {
                none if none.is_empty() => "another torch".to_owned(),
                releases => format!("torch {}", releases.replace(" and ", " or ")),
            };
            let message =
                format!("{subject} {built_for}, but torch {} is installed", torch.release());
            let crashes = faults
                .iter()
                .filter_map(|fault| Some(format!("{}: {}", fault.title(), fault.crash?)));
            let finding = finding.message(message).details("why", crashes.unique());
            match faults.iter().all(|fault| fault.crash.is_some()) {
                true => in_files(finding),
                false => with_symbols(finding, faults, torch, releases),
            }
        }
        (Mismatch::CudaMajor(major), Some(torch)) => {
            let missing = faults.iter().flat_map(|fault| &fault.missing_libraries);
            let missing = missing
                .filter(|name| libraries::cuda_library(name).is_some())
                .unique()
                .collect_vec();
            let (release, cuda) = (torch.release(), list(torch.cuda));
            let message = format!(
                "{subject} CUDA {major} ({}), but torch {release} uses CUDA {cuda}",
                some(&missing, 2)
            );
            in_files(finding.message(message).detail("needs", list(&missing)))
                .evidence(Evidence::LibraryNames { libraries: &missing })
        }
        (Mismatch::CudaTorch, Some(Build { version, .. })) => in_files(
            finding.message(format!("{subject} a CUDA torch, but torch {version} has no CUDA")),
        ),
        _ => in_files(finding.message(format!("{subject} torch, which is not installed"))),
    };
    let conflicts =
        faults.iter().unique_by(|fault| &fault.package).flat_map(|fault| &fault.conflicts);
    let conflicts = conflicts.map(|other| conflict(other, releases)).collect_vec();
    finding
        .at(&faults[0].root, None)
        .evidence(Evidence::Torch {
            installed_torch: torch.map(|torch| torch.version.as_str()),
            conflicts: &conflicts,
        })
        .evidence(Evidence::Packages { packages: &names })
        .evidence(Evidence::Releases { fitting_releases: releases.labels(&fitting) })
        .details("conflict", conflicts)
}

pub fn without_cuda(
    finding: Finding,
    TorchWithoutCuda { version, .. }: &TorchWithoutCuda,
) -> Finding {
    finding
        .message(format!("torch {version} has no CUDA, and cannot use the GPU"))
        .evidence(Evidence::InstalledTorch { installed_torch: version })
}

pub fn no_cuda_build(finding: Finding, missing: &Fault<NoCudaBuild>) -> Finding {
    let NoCudaBuild { wanted, builds, .. } = &missing.evidence;
    let versions =
        builds.versions.iter().map(|(version, _)| *version).sorted().dedup().collect_vec();
    let whose = if builds.chosen.is_some() { "BNB_CUDA_VERSION names" } else { "torch uses" };
    let lacks = if versions.contains(wanted) { "cannot load its build" } else { "has no build" };
    finding
        .message(format!("{} {lacks} for CUDA {wanted}, which {whose}", missing.title()))
        .detail("has", format!("CUDA {}", list(&versions)))
        .details("why", builds.exact.map(|row| row.reason.clone()))
        .evidence(Evidence::Builds { cuda: *wanted, builds: versions })
}

fn with_symbols(
    finding: Finding,
    faults: &[Fault<TorchMismatch>],
    torch: &Build,
    releases: &Releases,
) -> Finding {
    let unbound = Unbound::gather(
        faults.iter().flat_map(|fault| fault.symbols.iter().map(|symbol| (symbol, &*fault.file))),
    );
    let abi = unbound.wants_cxx11_strings().map(|wanted| {
        let (wanted, found) = (u8::from(wanted), u8::from(!wanted));
        format!(
            "built with _GLIBCXX_USE_CXX11_ABI={wanted}, while torch {} has {found}",
            torch.release()
        )
    });
    unbound.describe(finding.details("C++ ABI", abi), Some(releases))
}

fn conflict(conflict: &Conflict, releases: &Releases) -> String {
    match conflict {
        Conflict::BuiltFor(name, none) if none.is_empty() => {
            format!("{name} needs a build that is not in the index")
        }
        Conflict::BuiltFor(name, fitting) => {
            format!("{name} needs torch {}", releases.describe(fitting))
        }
        Conflict::Requires(name, pin) => format!("{name} requires {pin}"),
    }
}
