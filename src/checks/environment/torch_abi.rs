//! Extensions that were built for another torch: another release, another CUDA major, or any CUDA.

use std::collections::BTreeMap;
use std::path::PathBuf;

use itertools::Itertools;

use crate::checks::fault::{Fault, Groups, grouped};
use crate::checks::{Cause, Code};
use crate::matrix::libraries;
use crate::native::libtorch;
use crate::native::loader::Failure;
use crate::python::requirements::Requirement;
use crate::python::torch::Build;
use crate::python::torch::index::ReleaseSet;
use crate::stack::survey::near_misses::UnboundSymbol;
use crate::stack::survey::{LoadFailure, Survey};

/// A file that does not fit the installed torch.
#[derive(Debug, Clone)]
pub struct TorchMismatch {
    pub kind: Mismatch,
    pub torch: Option<Build>,
    /// The file that was being loaded.
    pub root: PathBuf,
    /// The file in that load that lacks something.
    pub file: String,
    /// Those of torch's that it lacks.
    pub symbols: Vec<UnboundSymbol>,
    /// Why it crashes, if it lacks nothing.
    pub crash: Option<&'static str>,
    /// Every library that the load lacks.
    pub missing_libraries: Vec<String>,
    /// The releases that have every symbol that its package uses.
    pub fitting_releases: Option<ReleaseSet>,
    pub conflicts: Vec<Conflict>,
}

/// What a file was built for, and is not installed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mismatch {
    AnyTorch,
    CudaTorch,
    Release,
    CudaMajor(u32),
}

/// Another package that accepts none of the releases which would fit.
#[derive(Debug, Clone)]
pub enum Conflict {
    BuiltFor(String, ReleaseSet),
    Requires(String, Requirement),
}

/// One wrong torch is one problem, however many packages it breaks.
pub(super) fn mismatches(survey: &Survey) -> Groups<TorchMismatch> {
    let failures = survey
        .failures()
        .filter_map(|failure| Some((kind_of(survey, &failure)?, failure)))
        .collect_vec();
    let names = failures.iter().map(|(_, failure)| &failure.root.package.name).unique();
    let conflicts: BTreeMap<_, _> = names.map(|name| (name, conflicts(survey, name))).collect();
    let faults = failures.iter().map(|(kind, failure)| {
        fault(survey, *kind, failure, &conflicts[&failure.root.package.name])
    });
    grouped(faults, |fault| fault.kind)
}

/// Whether a failure is this check's to report, and as what.
pub(super) fn kind_of(survey: &Survey, failure: &LoadFailure) -> Option<Mismatch> {
    let missing = || failure.load.missing_libraries();
    let Some(torch) = survey.torch() else {
        let is_python = !survey.environment.installation.is_program;
        return (is_python && missing().any(libtorch::is_library)).then_some(Mismatch::AnyTorch);
    };
    if failure.root.is_part_of_torch() {
        return None;
    }
    if torch.cuda.is_none() && missing().any(libtorch::is_cuda_library) {
        return Some(Mismatch::CudaTorch);
    }
    match failure.failure {
        Failure::Symbols(symbols) if !missing().any(libtorch::is_library) => symbols
            .iter()
            .any(|symbol| libtorch::owns(symbol.name.as_bytes()))
            .then_some(Mismatch::Release),
        Failure::Layout(_) => Some(Mismatch::Release),
        Failure::Library { name, .. }
            if failure.root.extends_torch() && libraries::cuda_library(name).is_some() =>
        {
            let own = torch.cuda?.major();
            missing()
                .filter_map(libraries::cuda_major)
                .find(|&major| major != own)
                .map(Mismatch::CudaMajor)
        }
        _ => None,
    }
}

fn fault(
    survey: &Survey,
    kind: Mismatch,
    failure: &LoadFailure,
    conflicts: &[Conflict],
) -> Fault<TorchMismatch> {
    let name = &failure.root.package.name;
    let symbols =
        failure.failure.symbols().iter().filter(|symbol| libtorch::owns(symbol.name.as_bytes()));
    let mismatch = TorchMismatch {
        kind,
        torch: survey.torch().cloned(),
        root: failure.root.file.path.clone(),
        file: survey.environment.short(failure.file),
        symbols: symbols.map(|symbol| survey.near_misses.of(failure.root, &symbol.name)).collect(),
        crash: if let Failure::Layout(reason) = failure.failure { Some(reason) } else { None },
        missing_libraries: failure.load.missing_libraries().map(str::to_owned).collect(),
        fitting_releases: survey.extensions.fits().get(name).map(|fit| fit.releases.clone()),
        conflicts: conflicts.to_vec(),
    };
    let extension = [Cause::Extension(name.clone())];
    let fault = match kind {
        Mismatch::Release => Fault::new(Code::AbiMismatch, mismatch).explains(extension),
        Mismatch::CudaMajor(_) => {
            Fault::new(Code::CudaMajorMismatch, mismatch).follows_from(extension)
        }
        Mismatch::CudaTorch => {
            Fault::new(Code::CpuOnlyTorch, mismatch).explains([Cause::CpuOnlyTorch])
        }
        Mismatch::AnyTorch => Fault::new(Code::MissingLibrary, mismatch),
    };
    fault
        .in_load(failure)
        .touching(["torch"])
        .explains([Cause::Package("torch".into())])
        .follows_from([Cause::Hidden(name.clone()), Cause::Hidden("torch".into())])
}

fn conflicts(survey: &Survey, name: &str) -> Vec<Conflict> {
    let fits = survey.extensions.fits();
    let Some(own) = fits.get(name).filter(|fit| !fit.releases.is_empty()) else {
        return Vec::new();
    };
    let by_symbols = fits.iter().filter(|(_, other)| other.releases.is_disjoint(&own.releases));
    let by_symbols =
        by_symbols.map(|(name, other)| Conflict::BuiltFor(name.clone(), other.releases.clone()));
    let fitting = survey.extensions.releases.of(&own.releases);
    let pins = survey.markers.requirements_on("torch", &survey.environment.packages).into_iter();
    let by_pin =
        pins.filter(|(_, pin)| !fitting.iter().any(|release| pin.allows(&release.version)));
    by_symbols
        .chain(by_pin.map(|(package, pin)| Conflict::Requires(package.name.clone(), pin)))
        .collect()
}
