//! Turns a proposal into drafts, by choosing a release for each package that it moves.

use itertools::Itertools;
use pep440_rs::{Version, VersionSpecifier, VersionSpecifiers};

use super::draft::{Draft, Reason};
use super::planner::Planner;
use super::problem::Problem;
use super::rejection::Rejection;
use super::torch_proposal::TorchProposal;
use crate::checks::Step;
use crate::error::Result;
use crate::fix::torch_move::MovedExtension;
use crate::packaging::Release;

/// The number of releases of one package that are selected for one problem.
const MAX_RELEASES: usize = 4;

#[derive(Debug)]
pub struct TorchDraft {
    pub draft: Draft,
    /// Whether an extension stays because none of its releases is compatible. Its symbols bind, or
    /// it was broken before, or it only loses a feature.
    pub leaves_incompatible: bool,
}

impl Planner<'_> {
    /// Returns a draft for each release of `name` within `versions` that is worth a trial.
    pub fn draft_moves(
        &self,
        problem: &Problem,
        name: &str,
        versions: &VersionSpecifiers,
    ) -> Result<Result<Vec<Draft>, Rejection>> {
        let mut releases = match self.candidates(name)? {
            Ok(releases) => releases,
            Err(rejection) => return Ok(Err(rejection)),
        };
        releases.retain(|it| versions.contains(&it.version));
        let torch = if self.is_extension(name) { self.current_torch()? } else { None };
        let selector = self.selector(torch.as_ref());
        let selected = if torch.is_some() {
            selector.select_by_date(name, &releases, MAX_RELEASES)?
        } else {
            let installed = self.request.choices.installed_version(name);
            let shortlist = nearest_first(&releases, installed.as_ref());
            // If no nearby release fixes the fault, the newest is the most likely to.
            let newest = releases.last().filter(|it| Some(&it.version) > installed.as_ref());
            let nearest = selector.select(name, &shortlist, releases.len(), MAX_RELEASES)?;
            nearest.map(|nearest| nearest.into_iter().chain(newest.cloned()).collect())
        };
        let reason = self.reason(&problem.to_finding(&self.trial.survey));
        let to_draft = |release: &Release| {
            let mut draft = self.trial.draft.clone();
            self.pin(&mut draft, release, reason.clone());
            draft
        };
        Ok(selected.map(|releases| releases.iter().map(to_draft).collect()))
    }

    /// Drafts an upper bound, below which uv takes the newest release that suits the other packages,
    /// and then single releases below it. Each keeps what it can of the user's own specifiers.
    pub fn draft_limit(
        &self,
        problem: &Problem,
        name: &str,
        limit: &VersionSpecifier,
    ) -> Result<Result<Vec<Draft>, Rejection>> {
        let mut releases = self.candidates(name)?.unwrap_or_default();
        releases.retain(|it| limit.contains(&it.version));
        let mut versions = vec![limit.clone()];
        for own in self.request.choices.declared_on(name).flat_map(|it| it.versions.iter()) {
            if releases.iter().any(|it| own.contains(&it.version)) {
                releases.retain(|it| own.contains(&it.version));
                versions.push(own.clone());
            }
        }
        let pinned = self.draft_moves(problem, name, &versions.iter().cloned().collect())?;
        // A range names no index, so it could bring a stranger's release of a private package. An
        // extension's release also has to suit torch.
        let is_public = releases.last().is_some_and(Release::is_on_default_index);
        if !is_public || self.is_extension(name) {
            return Ok(pinned);
        }
        let mut draft = self.trial.draft.clone();
        let bounds = [self.bounds(name), versions].concat();
        draft.require_bounds(name, bounds, self.reason(&problem.to_finding(&self.trial.survey)));
        Ok(Ok([draft].into_iter().chain(pinned.unwrap_or_default()).collect()))
    }

    /// Drafts the proposed torch, with the best release of each extension that has to move.
    pub fn draft_torch(
        &self,
        problem: &Problem,
        TorchProposal { release, torch, torch_move }: &TorchProposal,
    ) -> Result<Result<TorchDraft, Rejection>> {
        let (survey, version) = (&self.trial.survey, torch.version.to_string());
        let (mut draft, mut leaves_incompatible) = (self.trial.draft.clone(), false);
        let moves_torch = release.is_some();
        // A plan moves torch only once, or each fix could undo the previous one.
        if moves_torch && draft.pins_torch() {
            return Ok(Err(Rejection::NoTorch));
        }
        let is_at_fault = |name: &str| problem.package() == Some(name);
        if moves_torch && let Some(hold) = self.request.choices.hold_on("torch") {
            let is_enough = !torch_move.extensions.iter().any(|it| is_at_fault(&it.name));
            return Ok(Err(self.held("torch", hold, is_enough.then_some(version))));
        }
        for MovedExtension { name, may_stay } in &torch_move.extensions {
            let mut mismatches = self.trial.problems.iter().filter(|it| it.is_torch_mismatch());
            let mismatch = mismatches.find(|it| it.package() == Some(name));
            let would_break =
                || Rejection::WouldBreak { torch: version.clone(), package: name.clone() };
            let selected =
                match self.is_installed(name).then(|| self.candidates(name)).transpose()? {
                    Some(Ok(all)) => self.selector(Some(torch)).select_by_date(name, &all, 1)?,
                    Some(Err(held)) => Err(held),
                    None => Err(would_break()),
                };
            let may_fail =
                mismatch.is_some() || survey.extensions.optional_fits().contains_key(name);
            match selected {
                Ok(releases) => {
                    let reason = match mismatch {
                        Some(it) if !moves_torch => self.reason(&it.to_finding(survey)),
                        _ => Reason::MatchesTorch(version.clone()),
                    };
                    self.pin(&mut draft, &releases[0], reason);
                }
                Err(_) if *may_stay || (may_fail && !is_at_fault(name)) => {
                    leaves_incompatible = true
                }
                Err(rejection) if !moves_torch => return Ok(Err(rejection)),
                Err(_) => return Ok(Err(would_break())),
            }
        }
        if let Some(release) = release {
            self.pin(&mut draft, release, self.reason(&problem.finding));
        }
        Ok(Ok(TorchDraft { draft, leaves_incompatible }))
    }

    /// Drafts the steps of a check's own fix, unless they move or remove a package that is held.
    pub fn draft_steps(&self, problem: &Problem, steps: &[Step]) -> Result<Draft, Rejection> {
        let (mut draft, reason) = (self.trial.draft.clone(), self.reason(&problem.finding));
        steps.iter().for_each(|step| _ = draft.try_add_step(step, &reason));
        let moved = draft.required.iter().filter(|(_, it)| !it.has_extras()).map(|(name, _)| name);
        for name in moved.chain(draft.removed.keys()) {
            if let Some(hold) = self.request.choices.hold_on(name) {
                return Err(self.held(name, hold, None));
            }
        }
        Ok(draft)
    }
}

/// Returns the newest release of each minor version, nearest to the installed version first.
fn nearest_first<'r>(releases: &'r [Release], installed: Option<&Version>) -> Vec<&'r Release> {
    let newest = releases.iter().rev().unique_by(|it| {
        let series = it.version.release().iter().take(2).copied().collect_vec();
        (series, it.version.local().to_vec(), it.is_ambiguous.then_some(&it.wheel.name))
    });
    let (newer, older): (Vec<_>, Vec<_>) = newest.partition(|it| Some(&it.version) >= installed);
    newer.into_iter().rev().interleave(older).collect()
}
