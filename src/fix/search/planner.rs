//! The planner for one step of the search.

use super::candidate_selector::{CandidateSelector, TorchBuild};
use super::provider::Provider;
use super::rejection::Rejection;
use super::request::Request;
use super::trial::Trial;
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
}

impl<'a> Planner<'a> {
    pub fn selector(self, torch: Option<&'a TorchBuild>) -> CandidateSelector<'a> {
        let Self { request, provider, trial } = self;
        CandidateSelector { request, provider, survey: &trial.survey, torch }
    }

    pub fn is_extension(&self, name: &str) -> bool {
        extensions(&self.trial.survey).any(|(extension, _)| extension == name)
    }

    /// Returns whether `name` is a package. Unowned files are named after their folder.
    pub fn is_installed(&self, name: &str) -> bool {
        self.trial.survey.environment.packages.get(name).is_some()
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
        let is_other = |it: &Release| {
            (allows_prereleases || !it.version.any_prerelease())
                && (Some(&it.version) != current.as_ref()
                    || (it.is_ambiguous && it.repository.is_flat()))
        };
        let trusted = self.provider.trusted_releases(name, installed)?;
        Ok(trusted.map(|releases| releases.into_iter().filter(is_other).collect()))
    }
}
