//! The ways in which one flaw might be fixed, in the order in which they are worth trying.

use std::collections::BTreeSet;

use itertools::Itertools;
use pep440_rs::{Version, VersionSpecifier, VersionSpecifiers};

use super::draft::{Draft, Reason};
use super::flaw::Flaw;
use super::lineup::Lineup;
use super::obstacle::Obstacle;
use super::screen::Screen;
use super::trial::Trial;
use crate::checks::missing_library::Requester;
use crate::checks::{Problem, Step};
use crate::error::Result;
use crate::matrix::{CompilerTool, libraries};
use crate::packaging::Install;
use crate::plan;
use crate::python::inspect::name_in;
use crate::python::requirements::Requirement;

#[derive(Debug)]
pub enum Proposal {
    /// The steps of a fix that `env` prints.
    Steps(Vec<Step>),
    /// Another release of one package, within these versions.
    Move(String, VersionSpecifiers),
    Lineup(Box<Lineup>),
}

/// The less, the better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    /// How many packages leave what the user asked for.
    overridden: usize,
    moves: usize,
}

impl Screen<'_> {
    /// What closes a way at once is added to `obstacles`.
    pub fn proposals(
        &self,
        from: &Trial,
        flaw: &Flaw,
        obstacles: &mut Vec<Obstacle>,
    ) -> Result<Vec<Proposal>> {
        let mut all = Vec::new();
        let is_torchs = flaw.is_fault_of_torch();
        if !flaw.is_misfit() {
            all.extend(self.own_fixes(flaw));
            all.extend(
                self.other_releases(flaw)
                    .filter(|new| !all.iter().any(|old| old.moves_same(new)))
                    .collect_vec(),
            );
        }
        if flaw.is_misfit() && !is_torchs {
            all.extend(
                self.present_lineup(&from.flaws)?.map(|lineup| Proposal::Lineup(lineup.into())),
            );
            all.extend(
                flaw.package()
                    .filter(|it| self.is_installed(it))
                    .map(|name| Proposal::Move(name.into(), VersionSpecifiers::empty())),
            );
        }
        let concerns_torch =
            is_torchs || flaw.is_misfit() || matches!(*flaw.part, Problem::NoCudaBuild(_));
        // The release of an extension that lacks the flaw may be one for another torch.
        let leaving = flaw.package().filter(|name| {
            let moves_it = |it: &Proposal| matches!(it, Proposal::Move(moved, _) if moved == name);
            !concerns_torch
                && !from.draft.moves_torch()
                && self.is_extension(name)
                && all.iter().any(moves_it)
        });
        if (concerns_torch || leaving.is_some()) && flaw.fails_the_run(self.stack) {
            match self.other_lineups(flaw, leaving)? {
                Ok(lineups) => {
                    all.extend(lineups.into_iter().map(|it| Proposal::Lineup(it.into())))
                }
                Err(obstacle) => obstacles.push(obstacle),
            }
        }
        let mut costed =
            all.into_iter().map(|proposal| (self.cost(&proposal), proposal)).collect_vec();
        // A misfit moves alone only once every way to move it with the others has failed.
        costed.sort_by_key(|(cost, proposal)| {
            (flaw.is_misfit() && matches!(proposal, Proposal::Move(..)), *cost)
        });
        // Where an environment has drifted from its project's lock, going back to that may be enough.
        let sync = (!self.stack.unsynced.is_empty()).then(|| Proposal::Steps(Vec::new()));
        Ok(sync.into_iter().chain(costed.into_iter().map(|(_, proposal)| proposal)).collect())
    }

    /// The fixes that `env` prints, where their effect can be worked out.
    fn own_fixes(&self, flaw: &Flaw) -> Vec<Proposal> {
        let mut proposals = Vec::new();
        for steps in plan::fixes(&flaw.whole, self.survey).into_iter().map(|fix| fix.steps) {
            let can_be_tried =
                steps.iter().all(|step| Draft::default().take(step, &Reason::Resolved).is_some());
            if steps.is_empty() || !can_be_tried || steps.iter().any(moves_torch) {
                continue;
            }
            // A variable has to be set wherever the program starts, so it is worth seeing if it is needed.
            let lasting =
                steps.iter().filter(|step| step.changes_packages()).cloned().collect_vec();
            if !lasting.is_empty() && lasting.len() < steps.len() {
                proposals.push(Proposal::Steps(lasting));
            }
            // Something may require the intruder. Its files can be written over without removing it.
            let gentler = match &steps[..] {
                [Step::Uninstall { .. }, rewrite] => Some(Proposal::Steps(vec![rewrite.clone()])),
                _ => None,
            };
            proposals.push(self.as_move(&steps).unwrap_or(Proposal::Steps(steps)));
            proposals.extend(gentler);
        }
        proposals
    }

    /// uv would take the newest release in a range. That suits NVIDIA's libraries, and for a package with
    /// an API of its own the nearest is the smaller move.
    fn as_move(&self, steps: &[Step]) -> Option<Proposal> {
        let [Step::Install(Install { packages, reinstall: false, index_url: None, .. })] = steps
        else {
            return None;
        };
        let wanted = Requirement::under_any_marker(packages.iter().exactly_one().ok()?)?;
        let package = self.survey.environment.packages.get(&wanted.name)?;
        (package.has_code
            && !package.name.starts_with("nvidia-")
            && wanted.extras.is_empty()
            && wanted.pinned().is_none())
        .then_some(Proposal::Move(wanted.name, wanted.versions))
    }

    /// Moves of the package at fault, and of those that supply it, where another release might differ.
    fn other_releases(&self, flaw: &Flaw) -> impl Iterator<Item = Proposal> {
        type Bound = fn(Version) -> VersionSpecifier;
        let (older, newer): (Bound, Bound) =
            (VersionSpecifier::less_than_version, VersionSpecifier::greater_than_version);
        let any: Bound = VersionSpecifier::not_equals_version;
        let own = match &*flaw.part {
            Problem::OldDriver(_) | Problem::MissingDriverSymbols(_) => Some(older),
            Problem::MissingVersion(faults) => {
                matches!(faults[0].requester, Requester::Object).then_some(older)
            }
            Problem::Numpy1Module(_) | Problem::ExecutableStack(_) | Problem::NoCudaBuild(_) => {
                Some(newer)
            }
            // Releases add new GPUs and drop old ones.
            Problem::NoGpuCode(faults) => {
                let is_dropped =
                    faults[0].has.iter().all(|code| code.architecture().capability > faults[0].gpu);
                Some(if is_dropped || faults[0].too_new.is_some() { older } else { newer })
            }
            Problem::MissingLibrary(faults) => {
                libraries::cuda_library(&faults[0].search.name).map(|_| any)
            }
            Problem::MissingSymbols(_) => Some(any),
            Problem::UnfitCompiler(faults) => {
                (faults[0].rule.tool == CompilerTool::Toolkit).then_some(any)
            }
            _ => None,
        };
        let suppliers = match &*flaw.part {
            Problem::MissingSymbols(faults) => {
                faults.iter().flat_map(|fault| &fault.providers).collect()
            }
            Problem::MissingVersion(faults) => {
                faults.iter().flat_map(|fault| &fault.also_touches).collect()
            }
            _ => BTreeSet::new(),
        };
        let all = flaw
            .package()
            .zip(own)
            .into_iter()
            .chain(suppliers.into_iter().map(move |name| (name.as_str(), any)));
        all.filter(|(name, _)| *name != "torch").filter_map(|(name, bound)| {
            let version: Version =
                self.survey.environment.packages.get(name)?.version.parse().ok()?;
            Some(Proposal::Move(name.to_owned(), bound(version.without_local()).into()))
        })
    }

    fn cost(&self, proposal: &Proposal) -> Cost {
        let overridden =
            |name: &str, to: Option<&str>| usize::from(self.stack.is_overridden(name, to));
        match proposal {
            // It was worked out for this very fault, so it comes before a move that may not help.
            Proposal::Steps(steps) => {
                let moved = plan::moved_by(steps);
                let is_replaced = |name: &&String| {
                    steps.iter().any(|step| matches!(step, Step::Install(it) if it.packages.iter().any(|line| name_in(line) == **name && !line.contains('['))))
                };
                Cost {
                    overridden: moved
                        .iter()
                        .filter(is_replaced)
                        .map(|name| overridden(name, None))
                        .sum(),
                    moves: 1,
                }
            }
            Proposal::Move(name, _) => Cost { overridden: overridden(name, None), moves: 1 },
            Proposal::Lineup(lineup) => {
                let others = lineup
                    .followers
                    .iter()
                    .map(|it| &it.name)
                    .chain(&lineup.refusers)
                    .collect_vec();
                let torch = lineup
                    .release
                    .as_ref()
                    .map(|it| overridden("torch", Some(&it.version.to_string())));
                Cost {
                    overridden: others.iter().map(|name| overridden(name, None)).chain(torch).sum(),
                    // torch brings Triton and NVIDIA's wheels with it.
                    moves: others.len() + torch.map_or(0, |_| 2),
                }
            }
        }
    }
}

impl Proposal {
    fn moves_same(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Move(own, _), Self::Move(other, _)) if own == other)
    }
}

fn moves_torch(step: &Step) -> bool {
    plan::moved_by(std::slice::from_ref(step)).iter().any(|name| name == "torch")
}
