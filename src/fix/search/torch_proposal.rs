//! Proposes a build of torch, from the releases on the indexes and their dates.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::SystemTime;

use itertools::Itertools;

use super::candidate_selector::{TorchBuild, TorchExports};
use super::planner::Planner;
use super::problem::Problem;
use super::release_window::ReleaseWindow;
use crate::checks::Remedy;
use crate::error::Result;
use crate::fix::torch_candidate::TorchCandidate;
use crate::fix::torch_move::{MovedExtension, TorchMove, extensions, requirements_on_torch};
use crate::packaging::Release;
use crate::python::inspect::Package;
use crate::python::requirements::Requirement;

/// A build of torch, and the packages that have to move in order to work with it.
#[derive(Debug, Clone)]
pub struct TorchProposal {
    /// The release to install, or `None` if torch stays.
    pub release: Option<Release>,
    pub torch: TorchBuild,
    pub torch_move: TorchMove,
}

impl Planner<'_> {
    /// Returns the trial's own build of torch.
    pub fn current_torch(&self) -> Result<Option<TorchBuild>> {
        let Some(version) = self.trial.version("torch") else { return Ok(None) };
        let window = ReleaseWindow::new(&version, &*self.provider.release_list("torch")?);
        let cuda = self.trial.survey.torch_cuda();
        Ok(Some(TorchBuild { version, cuda, exports: TorchExports::Surveyed, window }))
    }

    /// Proposes to keep torch, and to move every extension that is incompatible with it.
    pub fn propose_same_torch(&self) -> Result<Option<TorchProposal>> {
        if self.trial.version("torch").is_none() {
            return Ok(None);
        }
        let problems = self.trial.problems.iter().filter(|it| it.needs_fixing(self.request));
        let names = problems.filter(|it| it.is_torch_mismatch()).filter_map(Problem::package);
        self.prefetch_with_torch(names.clone())?;
        let torch_move = TorchMove::keep_torch(names.unique());
        Ok(self.current_torch()?.map(|torch| TorchProposal { release: None, torch, torch_move }))
    }

    /// Proposes each other torch that might fix `problem`, best first. The extension `must_move`
    /// gets another release even if its current release is compatible.
    pub fn propose_other_torches(
        &self,
        problem: &Problem,
        must_move: Option<&str>,
    ) -> Result<Vec<TorchProposal>> {
        let (survey, choices) = (&self.trial.survey, &self.request.choices);
        self.prefetch_with_torch(extensions(survey).map(|(name, _)| name.as_str()))?;
        let list = self.provider.release_list("torch")?;
        let candidates = TorchCandidate::all(survey).collect_vec();
        // A user who has the CPU build is assumed to want it, unless its lack of CUDA is the fault.
        let installed = choices.installed_version("torch").map(|it| it.to_string());
        let allows_cpu =
            installed.is_some_and(|it| it.ends_with("+cpu")) && !problem.needs_other_torch();
        let (mut ranked, requirements) = (Vec::new(), requirements_on_torch(survey));
        for release in self.other_releases("torch")?.into_iter().flatten().rev() {
            // A private build may export other symbols than the official build of its version.
            let is_official = !release.repository.is_flat();
            let version = release.version.to_string();
            let candidate = candidates.iter().find(|it| is_official && it.version() == version);
            if candidate.is_some_and(|it| !it.can_run() || !has_required_cuda(problem, it))
                || (version.ends_with("+cpu") && !allows_cpu)
            {
                continue;
            }
            let position = candidate.map(|it| it.position);
            let torch = TorchBuild {
                version: release.version.clone(),
                cuda: candidate.and_then(|it| it.cuda),
                exports: position.map_or(TorchExports::Unknown, TorchExports::Indexed),
                window: ReleaseWindow::new(&release.version, &list),
            };
            let mut torch_move = TorchMove::to(version, candidate, survey, &requirements);
            self.apply_dates(&mut torch_move, torch.window, &requirements, must_move)?;
            let rank = (torch_move.rank(candidate, choices), Reverse(torch.version.clone()));
            ranked.push((rank, TorchProposal { release: Some(release), torch, torch_move }));
        }
        ranked.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(ranked.into_iter().map(|(_, proposal)| proposal).collect())
    }

    fn prefetch_with_torch<'n>(&self, names: impl Iterator<Item = &'n str>) -> Result<()> {
        self.provider.prefetch(names.filter(|name| self.is_installed(name)).chain(["torch"]))
    }

    /// Adds to `torch_move` the extension `must_move`, and each extension whose symbols bind but
    /// whose date shows that it was built for another torch.
    fn apply_dates(
        &self,
        torch_move: &mut TorchMove,
        window: Option<ReleaseWindow>,
        requirements: &[(&Package, Requirement)],
        must_move: Option<&str>,
    ) -> Result<()> {
        let moved: BTreeSet<_> = torch_move.moved_packages().cloned().collect();
        for (name, fit) in extensions(&self.trial.survey).filter(|it| !moved.contains(it.0)) {
            let pins_torch =
                requirements.iter().any(|(by, it)| by.name == *name && it.pinned().is_some());
            let may_stay = must_move != Some(name);
            match window.zip(self.build_date(name)?).filter(|_| !pins_torch && !fit.is_stable) {
                Some((window, date)) if may_stay && window.is_near(date) => {
                    torch_move.days_apart += window.days_to(date)
                }
                None if may_stay => {}
                _ => torch_move.extensions.push(MovedExtension { name: name.clone(), may_stay }),
            }
        }
        Ok(())
    }

    /// Returns the release date of a package in the trial. Returns `None` if the release has no
    /// wheel, since it was then built locally at an unknown time.
    fn build_date(&self, name: &str) -> Result<Option<SystemTime>> {
        let Some(date) = self.release_date(name)? else { return Ok(None) };
        Ok(self.installed_release(name)?.map(|_| date))
    }
}

/// Returns whether the package at fault has a build for the CUDA version of `candidate`.
fn has_required_cuda(problem: &Problem, candidate: &TorchCandidate) -> bool {
    problem.remedies().all(|remedy| {
        let Remedy::TorchForCuda(versions) = remedy else { return true };
        candidate.cuda.is_some_and(|cuda| versions.contains(&cuda.major_minor()))
    })
}
