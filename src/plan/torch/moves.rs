//! The move to another torch that disturbs the least.

use itertools::Itertools;

use super::candidate::{Candidate, companion_version};
use crate::plan::requirements;
use crate::stack::survey::Survey;

/// A move to another torch.
#[derive(Debug)]
pub struct Move<'a> {
    pub candidate: Candidate<'a>,
    /// Packages such as torchvision, which have a release for each torch and move with it.
    pub companions: Vec<String>,
    /// Packages that the move would break.
    pub broken: Vec<String>,
}

impl<'a> Move<'a> {
    /// The least disruptive one after which the named packages work, on the target too.
    pub fn best(survey: &'a Survey, must_serve: &[&str]) -> Option<Self> {
        let packages = &survey.environment.packages;
        let pins = survey.markers.requirements_on("torch", packages);
        // A package that skips its extensions matters too, while they still work.
        let working = survey.extensions.optional_fits().iter().filter(|(name, _)| {
            survey.failures().all(|failure| failure.root.package.name != **name)
        });
        let fits = survey
            .extensions
            .fits()
            .iter()
            .chain(working.filter(|(_, fit)| !fit.releases.is_empty()))
            .collect_vec();
        let takes_numpy_1 = requirements::may_go_back_to_numpy_1(survey);
        let candidates = Candidate::all(survey).filter(|it| it.can_run() && !it.is_installed());
        let moves = candidates.filter(|it| takes_numpy_1 || !it.needs_older_numpy()).filter_map(
            |candidate| {
                let by_symbols =
                    fits.iter().filter(|(_, fit)| !candidate.serves(fit)).map(|(name, _)| *name);
                let by_pin = pins
                    .iter()
                    .filter(|(_, pin)| !pin.allows(&candidate.version()))
                    .map(|(package, _)| &package.name);
                let unserved = by_symbols.chain(by_pin).sorted().dedup().cloned().collect_vec();
                if unserved.iter().any(|name| must_serve.contains(&name.as_str())) {
                    return None;
                }
                let follows = |name: &String| {
                    packages
                        .get(name)
                        .and(companion_version(name, candidate.release.label()))
                        .is_some()
                };
                let (companions, broken) = unserved.into_iter().partition(follows);
                Some(Self { candidate, companions, broken })
            },
        );
        moves.min_by_key(|step| {
            (step.broken.len(), step.companions.len(), step.candidate.distance())
        })
    }

    pub fn is_clean(&self) -> bool {
        self.broken.is_empty() && self.companions.is_empty()
    }
}
