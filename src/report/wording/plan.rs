//! Words for why a package moves, and for why none can.

use itertools::Itertools;

use super::finding;
use crate::checks::{Fix, Problem, Step};
use crate::fix::{Conflict, Hold, Impasse, Misfit, Obstacle, Reason};
use crate::native::elf::demangle;
use crate::plan;
use crate::stack::survey::Survey;
use crate::text::{agree, count, some};

/// How many obstacles are shown of one impasse. The first are the nearest misses.
const SHOWN: usize = 4;

pub fn reason(reason: &Reason, survey: &Survey) -> String {
    match reason {
        Reason::Fixes(problem) => message(problem, survey),
        Reason::GoesWithTorch(torch) => format!("this release goes with torch {torch}"),
        Reason::RequiredBy(by, requirement) => format!("{by} requires {requirement}"),
        Reason::WouldLack(requirement) => format!("its installed release requires {requirement}"),
        Reason::Resolved => "it is locked or resolved with the others".into(),
        Reason::Orphaned => "nothing requires it any more".into(),
        Reason::SharesFilesWith(name) => {
            format!("nothing requires it any more, and {name} has the same files")
        }
    }
}

pub fn conflict(impasse: &Impasse, survey: &Survey) -> Conflict {
    // Each lineup of torch meets the same few obstacles.
    let is_vague = |it: &&Obstacle| matches!(it, Obstacle::Held { instead: None, .. });
    let distinct = impasse.obstacles.iter().sorted_by_key(is_vague).unique_by(|it| match it {
        Obstacle::Held { package, .. } => format!("held {package}"),
        Obstacle::WouldBreak { package, .. } => format!("breaks {package}"),
        other => obstacle(other, survey),
    });
    let culprit = impasse.problem.faults()[0].package_name();
    let (own, others): (Vec<_>, Vec<_>) = distinct.partition(
        |it| matches!(it, Obstacle::WouldBreak { package, .. } if Some(&**package) == culprit),
    );
    let shown =
        if others.iter().any(|it| nearest(it).is_some()) { others } else { [others, own].concat() };
    Conflict {
        need: message(&impasse.problem, survey),
        against: shown.iter().take(SHOWN).map(|it| obstacle(it, survey)).collect(),
        nearest: shown.iter().find_map(|it| nearest(it)),
        fixes: last_resorts(impasse, survey),
    }
}

fn obstacle(obstacle: &Obstacle, survey: &Survey) -> String {
    match obstacle {
        Obstacle::Held { package, hold: Hold::Kept, .. } => format!("--keep holds {package}"),
        Obstacle::Held { package, hold: Hold::Conda, .. } => format!("{package} is conda's, whose channels are not searched"),
        Obstacle::Held { package, hold: Hold::Editable, .. } => format!("{package} is an editable install"),
        Obstacle::Held { package, hold: Hold::Private, .. } => {
            format!("no index has {package}, so the releases of that name may be a stranger's")
        }
        Obstacle::NoRelease { package, torch, ruled_out, unread } => {
            let fits = torch.as_ref().map_or("fixes it".into(), |torch| format!("fits torch {torch}"));
            let reasons = ruled_out.iter().take(2).map(|(version, why)| format!("{version} {}", misfit(why)));
            let more = (ruled_out.len() > 2).then(|| format!("{} more were ruled out", ruled_out.len() - 2));
            let unread = (*unread > 0).then(|| {
                format!("{} {} too far off to be read", count(*unread, "release"), agree(*unread, "is", "are"))
            });
            let details = reasons.chain(more).chain(unread).join("; ");
            let details = if details.is_empty() { "no other has a wheel for this Python and system" } else { &details };
            format!("no release of {package} {fits}: {details}")
        }
        Obstacle::NoTorch => "no other torch has a wheel for this Python and system, runs on this driver and these GPUs, and suits the rest".into(),
        Obstacle::WouldBreak { torch, package } => format!("with torch {torch}, no release of {package} would fit"),
        Obstacle::Unsolvable { attempt, reason } => format!("{attempt} cannot be installed: {reason}"),
        Obstacle::Fails { attempt, problem } => format!("with {attempt}: {}", message(problem, survey)),
        Obstacle::Limit(trials) => format!("the search stopped after {}", count(*trials, "trial")),
    }
}

fn nearest(obstacle: &Obstacle) -> Option<String> {
    match obstacle {
        Obstacle::Held { package, hold: Hold::Kept, instead } => {
            let to = instead.iter().map(|version| format!(", most likely to {version}")).join("");
            Some(format!("without `--keep {0}`, {0} would move{to}", package.name))
        }
        Obstacle::WouldBreak { torch, package } => {
            Some(format!("torch {torch}, if you can do without {package}"))
        }
        Obstacle::Fails { attempt, .. } | Obstacle::Unsolvable { attempt, .. } => {
            Some(attempt.clone())
        }
        _ => None,
    }
}

fn misfit(misfit: &Misfit) -> String {
    match misfit {
        Misfit::Requires(requirement) => format!("requires {requirement}"),
        Misfit::Symbol(symbol) => {
            format!(
                "lacks its {}",
                demangle::readable(symbol).split('(').next().unwrap_or_default()
            )
        }
        Misfit::OtherCuda(major) => format!("is for CUDA {major}"),
        Misfit::CudaTooNew(major) => format!("needs a driver for CUDA {major}"),
        Misfit::Unvouched => "is not of its time".into(),
        Misfit::NoNativeCode => "has no native code".into(),
    }
}

/// The finding's own advice, and a build from source where that could help.
fn last_resorts(Impasse { problem, has_sdist, .. }: &Impasse, survey: &Survey) -> Vec<Fix> {
    let advice = plan::fixes(problem, survey).into_iter().filter(|fix| fix.steps.is_empty());
    let gpu = if let Problem::NoGpuCode(faults) = problem { Some(faults[0].gpu) } else { None };
    let is_fixed_by_building = matches!(
        problem,
        Problem::TorchMismatch(_) | Problem::MissingSymbols(_) | Problem::MissingVersion(_)
    ) || gpu.is_some();
    let package = problem.faults()[0]
        .package
        .clone()
        .filter(|it| is_fixed_by_building && it.version.is_some());
    let build = package.map(|package| match has_sdist {
        true => {
            let steps =
                gpu.map(plan::architectures).into_iter().chain([Step::rebuild(package.pin())]);
            Fix::new(
                format!("build {} from source, against what is installed", package.name),
                steps,
            )
        }
        false => Fix::advice(format!(
            "build {} from its repository: no index has the source of {}",
            package.name,
            some(&package.version, 1)
        )),
    });
    advice.chain(build).collect()
}

fn message(problem: &Problem, survey: &Survey) -> String {
    finding(problem, &survey.extensions.releases).message
}
