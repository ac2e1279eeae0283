//! Turns a move into fixes: the steps, and words that say how sure they are.

use itertools::Itertools;

use super::candidate::{
    Candidate, Provenance, companion_version, index_url, installed_variant, is_companion,
    with_variant,
};
use super::moves::Move;
use crate::checks::environment::torch_abi::{Mismatch, TorchMismatch};
use crate::checks::{self, Fault, Fix, Step};
use crate::matrix::{PACKAGES, libraries};
use crate::packaging::Install;
use crate::plan::{missing_library, packages};
use crate::python::inspect::PackageId;
use crate::python::requirements::Requirement;
use crate::python::torch::fit::Fit;
use crate::python::torch::public_version;
use crate::python::torch::releases::Releases;
use crate::source::paths;
use crate::stack::survey::Survey;
use crate::text::list;
use crate::version::Version;

/// Whether one fix can fix all of these faults.
pub fn serves_all(faults: &[Fault<TorchMismatch>], survey: &Survey) -> bool {
    let names = checks::package_names(faults);
    names.len() == 1 || Move::best(survey, &names).is_some()
}

pub fn for_mismatch(faults: &[Fault<TorchMismatch>], survey: &Survey) -> Vec<Fix> {
    let mut fixes = reconcile(&checks::package_names(faults), survey);
    fixes.extend(load_both_majors(&faults[0], survey));
    fixes
}

/// The move that serves every installed package, with `purpose` saying what it is for.
pub fn replace(survey: &Survey, purpose: &str) -> Option<Fix> {
    let best = Move::best(survey, &[])?;
    let summary = format!("torch {} {purpose}", best.candidate.version());
    Some(match &best.broken[..] {
        [] => move_torch(&best, summary, survey),
        broken => {
            Fix::find_plan(format!("releases of {} to go with it: {summary}", list(broken)), &[])
        }
    })
}

/// Whether a move of torch takes this package along.
pub fn follows_torch(name: &str, survey: &Survey) -> bool {
    let is_required =
        || {
            survey.environment.packages.get("torch").is_some_and(|torch| {
                torch.dependencies(&survey.environment.packages).contains(name)
            })
        };
    name == "torch" || is_companion(name) || is_required()
}

/// Fixes for packages that do not fit the installed torch, the best first.
fn reconcile(names: &[&str], survey: &Survey) -> Vec<Fix> {
    let (fits, releases) = (survey.extensions.fits(), &survey.extensions.releases);
    let misfits = names
        .iter()
        .filter(|name| fits.contains_key(**name))
        .map(|name| survey.package_id(name))
        .collect_vec();
    if misfits.is_empty() {
        let all = names.iter().map(|name| survey.package_id(name)).collect_vec();
        return Vec::from_iter(move_misfits(&all, "", survey));
    }
    let best = Move::best(survey, names);
    let reason = match &best {
        None => format!(": no known torch release serves {} here", list(names)),
        Some(best) if best.is_clean() => String::new(),
        Some(Move { candidate, broken, companions }) => {
            format!(
                ": moving to torch {} would break {}",
                candidate.release.label(),
                list(broken.iter().chain(companions))
            )
        }
    };
    let move_them = move_misfits(&misfits, &reason, survey);
    let Some(best) = best.filter(|best| best.broken.is_empty()) else {
        return Vec::from_iter(move_them);
    };
    let summary = match &misfits[..] {
        [only] => exports_all(&only.name, &fits[&only.name], releases),
        _ => {
            let fitting = releases.describe(&survey.extensions.common_releases(names));
            format!("torch {fitting} has every symbol that {} use", list(names))
        }
    };
    let mut fixes = vec![move_torch(&best, summary, survey)];
    // One matching release is a smaller change than torch, and several are than another CUDA major.
    let all_follow = misfits.iter().all(|misfit| matching_release(misfit, survey).is_some());
    let is_smaller =
        all_follow && (misfits.len() == 1 || !best.is_clean() || best.candidate.crosses_majors());
    if let Some(fix) = move_them {
        fixes.insert(usize::from(!is_smaller), fix);
    }
    fixes
}

/// The fix that leaves torch as it is.
fn move_misfits(misfits: &[PackageId], reason: &str, survey: &Survey) -> Option<Fix> {
    let names = list(misfits.iter().map(|misfit| &misfit.name));
    let torch = survey.torch()?.release();
    let versions: Option<Vec<_>> =
        misfits.iter().map(|it| Some((&it.name, matching_release(it, survey)?))).collect();
    Some(match versions {
        Some(versions) => {
            let moves = versions
                .iter()
                .map(|(name, version)| format!("{name} to {}", public_version(version)));
            let install = Install {
                packages: versions
                    .iter()
                    .map(|(name, version)| format!("{name}=={version}"))
                    .collect(),
                index_url: installed_variant(survey).map(index_url),
                ..Install::default()
            };
            Fix::new(
                format!("keep torch {torch} and move {}{reason}", list(moves)),
                [Step::Install(install)],
            )
        }
        None if misfits
            .iter()
            .all(|misfit| !packages::is_published(&survey.environment, misfit)) =>
        {
            Fix::advice(format!("keep torch {torch} and rebuild {names} against it{reason}"))
        }
        None if reason.is_empty() => {
            Fix::find_plan(format!("a release of {names} for torch {torch}"), &["torch"])
        }
        None => Fix::find_plan(format!("releases that fit together{reason}"), &[]),
    })
}

/// The release of a companion that goes with the installed torch, unless that is installed, or
/// another package refuses it.
fn matching_release(package: &PackageId, survey: &Survey) -> Option<String> {
    let version = companion_version(&package.name, survey.torch()?.release())?;
    let version = with_variant(&version, installed_variant(survey));
    let pins = survey.markers.requirements_on(&package.name, &survey.environment.packages);
    let is_free = pins.iter().all(|(_, pin)| pin.allows(&version));
    (is_free
        && packages::is_published(&survey.environment, package)
        && package.release() != version)
        .then_some(version)
}

fn move_torch(Move { candidate, companions, .. }: &Move, summary: String, survey: &Survey) -> Fix {
    let variant = candidate.variant();
    let followers = companions.iter().filter_map(|name| {
        Some((
            name.as_str(),
            with_variant(&companion_version(name, candidate.release.label())?, variant),
        ))
    });
    let wanted = [("torch", candidate.version())].into_iter().chain(followers);
    let pins = wanted.map(|(name, version)| format!("{name}=={version}"));
    let packages = pins.chain(candidate.needs_older_numpy().then(|| "numpy<2".into())).collect();
    let install = Step::Install(Install {
        packages,
        index_url: variant.map(index_url),
        ..Install::default()
    });
    let (stale, restored) = shared_files(candidate, survey);
    let steps = [
        (!stale.is_empty()).then_some(Step::Uninstall { packages: stale }),
        Some(install),
        (!restored.is_empty()).then(|| Step::reinstall(restored)),
    ];
    let along =
        (!companions.is_empty()).then(|| format!("{} would move with it", list(companions)));
    let numpy = candidate.needs_older_numpy().then(|| "it was built for NumPy 1".into());
    let parts = [Some(summary), along, numpy, caveat(candidate, survey)];
    Fix::new(parts.into_iter().flatten().join("; "), steps.into_iter().flatten())
}

fn caveat(candidate: &Candidate, survey: &Survey) -> Option<String> {
    let (release, version) = (candidate.release, candidate.version());
    let (indexed, machine) = (&release.version, survey.platform.machine.name());
    Some(match candidate.source {
        _ if release.machine != machine => {
            format!("that is known of the {} build, and likely for {machine}", release.machine)
        }
        Provenance::Indexed if release.on_pypi => return None,
        Provenance::Indexed => format!("{version} is from your own index, and not on PyPI"),
        Provenance::Listed => format!("that is known of {indexed}, and likely for {version}"),
        Provenance::Assumed => {
            format!("that is known of {indexed}; whether {version} exists is not")
        }
    })
}

/// cuDNN, NCCL and a few more use the same paths under each CUDA major. Gives the wheels of
/// other majors, to be removed, and those already installed whose files that would delete.
fn shared_files(candidate: &Candidate, survey: &Survey) -> (Vec<String>, Vec<String>) {
    let Some(major) = candidate.cuda.map(Version::major).filter(|_| candidate.crosses_majors())
    else {
        return <_>::default();
    };
    let names = survey.environment.packages.iter().map(|package| package.name.clone());
    let sharing = names.filter(|name| libraries::shared_wheel_major(name).is_some());
    let (kept, stale): (Vec<_>, _) =
        sharing.partition(|name| libraries::shared_wheel_major(name) == Some(major));
    let lines =
        candidate.release.requires.iter().filter(|_| candidate.source == Provenance::Indexed);
    let pins = lines.filter_map(|line| survey.markers.read(line, &[])).collect_vec();
    let pin_of = |name: String| {
        pins.iter().find(|pin| pin.name == name).map_or(name, Requirement::to_string)
    };
    (stale, kept.into_iter().map(pin_of).collect())
}

/// Two CUDA majors can share a process, if the other one is on disk. It is the last resort.
fn load_both_majors(mismatch: &TorchMismatch, survey: &Survey) -> Option<Fix> {
    let name = mismatch
        .missing_libraries
        .first()
        .filter(|_| matches!(mismatch.kind, Mismatch::CudaMajor(_)))?;
    let copy = survey.copies_on_disk.get(name)?.copies.first()?;
    let fix = missing_library::put_on_path(paths::folder_of(&copy.path), copy.is_private)
        .into_iter()
        .next()?;
    Some(Fix {
        summary: format!("load both CUDA majors, with {}: {}", copy.path.display(), fix.summary),
        ..fix
    })
}

/// Installs the same release of a package from PyTorch's index, for another CUDA version.
pub fn variant_of(package: &PackageId, cuda: Version) -> Step {
    let pin = format!(
        "{}=={}",
        package.name,
        with_variant(public_version(package.release()), Some(cuda))
    );
    Step::Install(Install {
        packages: vec![pin],
        index_url: Some(index_url(cuda)),
        ..Install::default()
    })
}

/// For binaries that are in no environment, of which nothing else is known.
pub fn for_binaries(name: &str, fit: &Fit, releases: &Releases) -> Option<Fix> {
    let newest = releases.of(&fit.releases).into_iter().max_by_key(|release| release.on_pypi)?;
    let series = Version::leading(&newest.version)?.major_minor();
    let listed = PACKAGES.torch_builds.get(&series).into_iter().flatten().copied();
    let is_default = newest.cuda.is_none_or(|cuda| fit.takes_cuda(cuda.major()));
    let variant = listed.filter(|cuda| !is_default && fit.takes_cuda(cuda.major())).max();
    let install = Install {
        packages: vec![format!("torch=={}", with_variant(newest.label(), variant))],
        index_url: variant.map(index_url),
        ..Install::default()
    };
    Some(Fix::new(exports_all(name, fit, releases), [Step::Install(install)]))
}

fn exports_all(name: &str, fit: &Fit, releases: &Releases) -> String {
    format!(
        "every torch symbol that {name} uses ({}) is in torch {}",
        fit.symbols,
        releases.describe(&fit.releases)
    )
}
