//! Native files that another package overwrote, that are gone, or that are cut short.

use std::sync::Arc;

use itertools::Itertools;

use crate::checks::fault::{Fault, Groups, grouped};
use crate::checks::{Cause, Code};
use crate::matrix::{PACKAGES, Preferred, libraries};
use crate::python::inspect::{Package, PackageId};
use crate::python::variants;
use crate::source::paths;
use crate::stack::survey::integrity::{Contested, Damaged};
use crate::stack::survey::{FileName, Survey};
use crate::version::Version;

/// A file of the package that is meant, which holds another package's bytes.
#[derive(Debug, Clone)]
pub struct OverwrittenFile {
    pub file: FileName,
    pub intruder: PackageId,
    pub claim: Claim,
    /// Whether the intruder's library can do the work of the one that it replaced.
    pub stands_in: bool,
}

/// Why one of the packages that list a file is the one that the user means.
#[derive(Debug, Clone)]
pub enum Claim {
    Preferred(&'static Preferred),
    /// It is for the CUDA major of this version of torch.
    SuitsTorch(String),
    /// This package requires it, and lacks symbols in a load that holds the file.
    RequiredBy(String),
}

/// A file that several packages list, which no wrong one is known to have written.
#[derive(Debug, Clone)]
pub struct SharedFile {
    pub file: String,
    pub claimants: Vec<String>,
    /// `None` if the file is none of theirs.
    pub writer: Option<String>,
}

/// A package whose modules another build of it has overwritten, such as CuPy for two CUDA majors.
#[derive(Debug, Clone)]
pub struct RivalBuild {
    pub file: String,
    pub writer: PackageId,
}

/// A file that is gone, cut short or altered.
#[derive(Debug, Clone)]
pub struct LostFile {
    pub file: FileName,
    /// `None` if the file is gone.
    pub size: Option<u64>,
    pub recorded_size: Option<u64>,
    /// Whether its package is NVIDIA's wheel for another CUDA major than torch's.
    pub is_leftover: bool,
    /// Whether its package cannot be imported without it.
    pub is_vital: bool,
}

pub(super) fn overwritten(survey: &Survey) -> Groups<OverwrittenFile> {
    let faults =
        survey.integrity.contested.iter().filter_map(|contest| overwriting(survey, contest));
    grouped(faults, vendor)
}

pub(super) fn shared(survey: &Survey) -> Groups<SharedFile> {
    let harmless = survey.integrity.contested.iter().filter(|contest| {
        overwriting(survey, contest).is_none() && rivals(survey, contest).is_empty()
    });
    let faults = harmless.map(|Contested { path, claimants, winner }| {
        let claimants = claimants.iter().map(|package| package.name.clone()).collect_vec();
        let writer = winner.as_ref().map(|package| package.name.clone());
        let shared = SharedFile {
            file: survey.environment.short(path),
            claimants: claimants.clone(),
            writer,
        };
        Fault::new(Code::FileOverwritten, shared).touching(claimants)
    });
    grouped(faults, |fault| fault.claimants.clone())
}

pub(super) fn rival_builds(survey: &Survey) -> Groups<RivalBuild> {
    let faults = survey.integrity.contested.iter().flat_map(|contest| rivals(survey, contest));
    grouped(faults, |fault| fault.package_name().map(variants::family))
}

/// The builds that lost a file, if all differ only in their back end and none is known to be meant.
fn rivals(
    survey: &Survey,
    Contested { path, claimants, winner }: &Contested,
) -> Vec<Fault<RivalBuild>> {
    let are_builds = claimants.iter().all(|package| package.has_code)
        && claimants.iter().map(|package| variants::family(&package.name)).all_equal();
    let Some(writer) =
        winner.as_ref().filter(|_| are_builds && rightful_owner(survey, claimants).is_none())
    else {
        return Vec::new();
    };
    let losers = claimants.iter().filter(|package| package.name != writer.name).map(|loser| {
        let rival = RivalBuild { file: survey.environment.short(path), writer: writer.id() };
        Fault::new(Code::FileOverwritten, rival).of(loser.id()).touching([&writer.name])
    });
    losers.collect()
}

pub(super) fn lost(survey: &Survey) -> Groups<LostFile> {
    let of_file = |Damaged { path, size, is_vital, claims }: &Damaged| {
        // Of the packages that list a lost file, only the one that is meant has to bring it back.
        let claimants = claims.iter().map(|(package, _)| Arc::clone(package)).collect_vec();
        let rightful = rightful_owner(survey, &claimants);
        let liable = claims.iter().filter(|(package, _)| {
            rightful.as_ref().is_none_or(|(owner, _)| owner.name == package.name)
        });
        let fault = |(package, recorded_size): &(Arc<Package>, Option<u64>)| {
            let majors = libraries::shared_wheel_major(&package.name).zip(survey.torch_cuda());
            let lost = LostFile {
                file: survey.name_of(path),
                size: *size,
                is_vital: *is_vital,
                recorded_size: *recorded_size,
                is_leftover: majors.is_some_and(|(own, torchs)| own != torchs.major()),
            };
            let causes = [Cause::Library(paths::file_name(path).into()), Cause::File(path.clone())];
            Fault::new(Code::FileMissing, lost).of(package.id()).explains(causes)
        };
        liable.map(fault).collect_vec()
    };
    grouped(survey.integrity.damaged.iter().flat_map(of_file), vendor)
}

fn overwriting(survey: &Survey, contest: &Contested) -> Option<Fault<OverwrittenFile>> {
    let (owner, claim) =
        rightful_owner(survey, &contest.claimants).or_else(|| missed_owner(survey, contest))?;
    let intruder = contest.winner.as_ref().filter(|winner| winner.name != owner.name)?;
    let overwritten = OverwrittenFile {
        file: survey.name_of(&contest.path),
        intruder: intruder.id(),
        claim,
        stands_in: stands_in(intruder, owner),
    };
    let fault =
        Fault::new(Code::FileOverwritten, overwritten).of(owner.id()).touching([&intruder.name]);
    Some(fault.explains([Cause::File(contest.path.clone())]))
}

/// A later release of a library that needs no other, for an earlier CUDA, which the driver runs too.
fn stands_in(intruder: &Package, owner: &Package) -> bool {
    let describe = |package: &Package| {
        libraries::shared_wheel_major(&package.name).zip(Version::leading(&package.version))
    };
    describe(intruder).zip(describe(owner)).is_some_and(
        |((cuda, release), (own_cuda, own_release))| {
            intruder.requires.is_empty()
                && cuda < own_cuda
                && release > own_release
                && release.major() == own_release.major()
        },
    )
}

/// Which of the packages that claim a file is the one that the user means, if anything tells.
fn rightful_owner<'a>(
    survey: &Survey,
    claimants: &'a [Arc<Package>],
) -> Option<(&'a Package, Claim)> {
    let named =
        |name: &str| claimants.iter().map(Arc::as_ref).find(|claimant| claimant.name == name);
    let preferred = PACKAGES.preferred.iter().find_map(|rule| {
        Some((named(&rule.over).and(named(&rule.package))?, Claim::Preferred(rule)))
    });
    preferred.or_else(|| {
        let torch = survey.torch()?;
        let major = torch.cuda?.major();
        let owner = claimants
            .iter()
            .find(|claimant| libraries::shared_wheel_major(&claimant.name) == Some(major))?;
        Some((&**owner, Claim::SuitsTorch(torch.version.clone())))
    })
}

/// The package whose file a failing load was meant to get. Rival builds are another check's.
fn missed_owner<'a>(survey: &Survey, contest: &'a Contested) -> Option<(&'a Package, Claim)> {
    let winner = contest.winner.as_ref().filter(|_| rivals(survey, contest).is_empty())?;
    let failures = survey.failures().filter(|failure| {
        !failure.failure.symbols().is_empty()
            && failure.load.group.iter().any(|library| library.path == contest.path)
    });
    let users = failures.filter_map(|failure| failure.root.owner.as_deref());
    users.filter(|user| user.name != winner.name && !user.declares(&winner.name)).find_map(|user| {
        let owner = contest.claimants.iter().find(|claimant| user.declares(&claimant.name))?;
        Some((&**owner, Claim::RequiredBy(user.name.clone())))
    })
}

/// One command restores all of NVIDIA's wheels.
fn vendor<T>(fault: &Fault<T>) -> Option<String> {
    fault.package_name()?.split('-').next().map(str::to_owned)
}
