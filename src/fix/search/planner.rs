//! The planner for one step of the search.

use std::time::SystemTime;

use pep440_rs::VersionSpecifier;

use super::boundary::Boundary;
use super::candidate_selector::{CandidateSelector, TorchBuild};
use super::draft::{Draft, Reason};
use super::provider::Provider;
use super::rejection::Rejection;
use super::request::Request;
use super::trial::Trial;
use crate::checks::Finding;
use crate::error::Result;
use crate::fix::choices::Hold;
use crate::fix::torch_move::extensions;
use crate::packaging::Release;

/// Proposes fixes for the problems of one trial, and turns the proposals into drafts.
#[derive(Debug, Clone, Copy)]
pub struct Planner<'a> {
    pub request: &'a Request<'a>,
    pub provider: &'a Provider<'a>,
    pub trial: &'a Trial,
    /// The boundary within which one package has to move.
    pub boundary: Option<&'a Boundary>,
}

impl<'a> Planner<'a> {
    pub fn selector(self, torch: Option<&'a TorchBuild>) -> CandidateSelector<'a> {
        let Self { request, provider, trial, .. } = self;
        CandidateSelector { request, provider, survey: &trial.survey, torch }
    }

    pub fn is_extension(&self, name: &str) -> bool {
        extensions(&self.trial.survey).any(|(extension, _)| extension == name)
    }

    /// Returns whether `name` is a package. Unowned files are named after their folder.
    pub fn is_installed(&self, name: &str) -> bool {
        self.trial.survey.environment.packages.get(name).is_some()
    }

    /// Returns the date of a package's release in the trial, if an index gives it.
    pub fn release_date(&self, name: &str) -> Result<Option<SystemTime>> {
        let Some(version) = self.trial.version(name) else { return Ok(None) };
        Ok(self.provider.release_list(name)?.date_of(&version))
    }

    /// Returns a package's release in the trial, if an index has a wheel of it.
    pub fn installed_release(&self, name: &str) -> Result<Option<Release>> {
        let (list, version) = (self.provider.release_list(name)?, self.trial.version(name));
        Ok(list.releases.iter().rfind(|it| Some(&it.version) == version.as_ref()).cloned())
    }

    /// Returns the bounds that this move and the earlier ones have found for a package.
    pub fn bounds(&self, name: &str) -> Vec<VersionSpecifier> {
        let earlier = self.trial.draft.required.get(name).into_iter().flat_map(|it| &it.bounds);
        let own = self.boundary.filter(|it| it.package == name).map(|it| &it.bound);
        earlier.chain(own).cloned().collect()
    }

    /// Pins `release` in `draft`, and remembers its bounds for later moves.
    pub fn pin(&self, draft: &mut Draft, release: &Release, reason: Reason) {
        draft.require_release(release, self.bounds(&release.name), reason, self.request);
    }

    /// Returns the reason for a move that fixes `finding`.
    pub fn reason(&self, finding: &Finding) -> Reason {
        Reason::fixing(finding, self.boundary.map(|it| &*it.description))
    }

    /// Returns the rejection for a package that may not move.
    pub fn held(&self, name: &str, hold: Hold, candidate: Option<String>) -> Rejection {
        Rejection::Held { package: self.trial.survey.package_id(name), hold, candidate }
    }

    /// Returns every release to which an installed package may move, oldest first.
    pub fn candidates(&self, name: &str) -> Result<Result<Vec<Release>, Rejection>> {
        Ok(match self.request.choices.hold_on(name) {
            Some(hold) => Err(self.held(name, hold, None)),
            None => self.other_releases(name)?.ok_or_else(|| self.held(name, Hold::Private, None)),
        })
    }

    /// Returns a package's other releases even if it is held, or `None` if none can be trusted.
    pub fn other_releases(&self, name: &str) -> Result<Option<Vec<Release>>> {
        let installed = self.request.choices.installed_version(name);
        let allows_prereleases = installed.as_ref().is_some_and(|it| it.any_prerelease());
        let current = self.trial.version(name);
        let bounds = self.bounds(name);
        let is_other = |it: &Release| {
            bounds.iter().all(|bound| bound.contains(&it.version))
                && (allows_prereleases || !it.version.any_prerelease())
                && (Some(&it.version) != current.as_ref()
                    || (it.is_ambiguous && it.repository.is_flat()))
        };
        let trusted = self.provider.trusted_releases(name, installed)?;
        Ok(trusted.map(|releases| releases.into_iter().filter(is_other).collect()))
    }
}
