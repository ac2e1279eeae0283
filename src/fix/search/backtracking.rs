//! Fixes one problem after another, each with the first proposal whose trial succeeds.

use std::collections::VecDeque;
use std::iter;

use super::draft::{Decisions, Draft};
use super::planner::Planner;
use super::problem::{Problem, ProblemKey};
use super::proposals::Proposal;
use super::provider::Provider;
use super::rejection::{Rejection, Unfixed};
use super::request::Request;
use super::resolution::DraftResolver;
use super::trial::Trial;
use crate::error::Result;

// Each trial may download gigabytes, so the number of trials is limited.
const MAX_TRIALS_PER_PROBLEM: usize = 8;
const MAX_TRIALS: usize = 48;
/// The longest chain of moves in which each fixes a regression that the previous move caused.
const MAX_DEPTH: usize = 2;

#[derive(Debug)]
pub struct Solution {
    /// The best trial, which has no error that the original stack did not have.
    pub trial: Trial,
    pub unfixed: Vec<Unfixed>,
}

struct Search<'a> {
    request: &'a Request<'a>,
    provider: &'a Provider<'a>,
    rejected: &'a [(Decisions, String)],
    trial_count: usize,
    tried: Vec<Decisions>,
}

/// The trial that fixes a problem, or the reason for which each proposal was rejected.
type FixResult = Result<Trial, Vec<Rejection>>;

/// The result of fixing the problems in one order.
struct Pass {
    /// This is `None` if no problem was fixed.
    trial: Option<Trial>,
    given_up: Vec<(ProblemKey, Vec<Rejection>)>,
}

/// Searches for a trial that fixes the problems of `start`. `rejected` holds the
/// [decisions](Trial::decisions) of the plans whose dry runs failed, and the reasons.
pub fn search(
    request: &Request,
    provider: &Provider,
    start: Trial,
    rejected: &[(Decisions, String)],
) -> Result<Solution> {
    let mut search = Search { request, provider, rejected, trial_count: 0, tried: Vec::new() };
    let pass = search.fix_all(&start, None)?;
    let pass = search.reconsider_torch(&start, &pass)?.unwrap_or(pass);
    let (trial, mut unfixed) = (pass.trial.unwrap_or(start), Vec::new());
    for (key, rejections) in pass.given_up.into_iter().filter(|(_, it)| !it.is_empty()) {
        if let Some(problem) = trial.find(&key) {
            let finding = problem.to_finding(&trial.survey);
            unfixed.push(Unfixed { finding, rejections, has_sdist: search.has_sdist(problem)? });
        }
    }
    Ok(Solution { trial, unfixed })
}

/// Follows the causes of `problem` for as long as they are open, and returns the last.
fn root_cause(problem: &Problem, trial: &Trial, is_open: impl Fn(&&Problem) -> bool) -> Problem {
    let causes = iter::successors(Some(problem), |effect| {
        trial.problems.iter().filter(&is_open).find(|cause| effect.follows_from(cause))
    });
    causes.take(trial.problems.len()).last().unwrap_or(problem).clone()
}

impl Search<'_> {
    /// Fixes as many problems as possible, continuing from `trial`, or else from `start`.
    fn fix_all(&mut self, start: &Trial, mut trial: Option<Trial>) -> Result<Pass> {
        let mut given_up = Vec::new();
        loop {
            let from = trial.as_ref().unwrap_or(start);
            let is_open = |problem: &&Problem| given_up.iter().all(|(key, _)| *key != problem.key);
            let mut open = from.problems.iter().filter(is_open);
            let Some(goal) = open.find(|problem| problem.needs_fixing(self.request)) else {
                return Ok(Pass { trial, given_up });
            };
            let problem = root_cause(goal, from, is_open);
            match self.fix(from, &problem, MAX_DEPTH)? {
                Ok(better) => trial = Some(better),
                Err(rejections) => given_up.push((problem.key, rejections)),
            }
        }
    }

    /// Starts again from each problem that `pass` left unfixed, since the torch that was chosen for
    /// another problem may have made it unfixable. Returns the first pass with fewer failures.
    fn reconsider_torch(&mut self, start: &Trial, pass: &Pass) -> Result<Option<Pass>> {
        let Some(end) = pass.trial.as_ref().filter(|it| it.draft.requires("torch")) else {
            return Ok(None);
        };
        let request = self.request;
        let failure_count = |trial: &Trial| trial.failures(request).count();
        for unfixed in end.failures(request).filter_map(|problem| start.find(&problem.key)) {
            self.tried.clear();
            let Ok(first_move) = self.fix(start, unfixed, MAX_DEPTH)? else { continue };
            let other = self.fix_all(start, Some(first_move))?;
            if other.trial.as_ref().is_some_and(|it| failure_count(it) < failure_count(end)) {
                return Ok(Some(other));
            }
        }
        Ok(None)
    }

    fn fix(&mut self, from: &Trial, problem: &Problem, depth: usize) -> Result<FixResult> {
        let planner = Planner { request: self.request, provider: self.provider, trial: from };
        let (mut rejections, mut attempts) = (Vec::new(), 0);
        let proposals = planner.propose(problem, &mut rejections)?;
        let mut queue: VecDeque<_> = proposals.into_iter().map(|it| (it, false)).collect();
        while let Some((proposal, is_last_resort)) = queue.pop_front() {
            let drafts = match &proposal {
                Proposal::Steps(steps) => planner.draft_steps(problem, steps).map(|it| vec![it]),
                Proposal::Move(name, versions) => planner.draft_moves(problem, name, versions)?,
                Proposal::Torch(torch) => match planner.draft_torch(problem, torch)? {
                    // A draft in which every extension works is better, whatever it costs.
                    Ok(it) if it.leaves_incompatible && !is_last_resort => {
                        queue.push_back((proposal, true));
                        continue;
                    }
                    other => other.map(|it| vec![it.draft]),
                },
            };
            for draft in drafts.map_err(|it| rejections.push(it)).unwrap_or_default() {
                if self.tried.contains(&draft.decisions()) {
                    continue;
                }
                self.tried.push(draft.decisions());
                if attempts == MAX_TRIALS_PER_PROBLEM || self.trial_count == MAX_TRIALS {
                    let limit = if self.trial_count == MAX_TRIALS { MAX_TRIALS } else { attempts };
                    rejections.push(Rejection::TrialLimit(limit));
                    return Ok(Err(rejections));
                }
                attempts += 1;
                self.trial_count += 1;
                match self.try_draft(from, problem, draft, depth)? {
                    Ok(trial) => return Ok(Ok(trial)),
                    Err(rejection) => rejections.push(rejection),
                }
            }
        }
        Ok(Err(rejections))
    }

    /// Resolves and checks `draft`, then fixes the regressions that it causes. Succeeds if
    /// `problem` is gone and no new error remains.
    fn try_draft(
        &mut self,
        from: &Trial,
        problem: &Problem,
        draft: Draft,
        depth: usize,
    ) -> Result<Result<Trial, Rejection>> {
        let Self { request, provider, rejected, .. } = *self;
        let attempt = draft.decisions().since(&from.draft.decisions()).to_string();
        tracing::debug!(code = %problem.key.code, package = problem.package(), attempt, "trying");
        if let Some((_, reason)) = rejected.iter().find(|(it, _)| *it == draft.decisions()) {
            return Ok(Err(Rejection::Unsolvable { attempt, reason: reason.clone() }));
        }
        let resolver = DraftResolver { request, provider, survey: &from.survey, draft: &draft };
        let mut trial = match resolver.resolve()? {
            Ok(resolution) => Trial::run(request, draft, resolution)?,
            Err(reason) => return Ok(Err(Rejection::Unsolvable { attempt, reason })),
        };
        let mut tolerated = Vec::new();
        let message = loop {
            if let Some(same) = trial.find(&problem.key) {
                break same.to_finding(&trial.survey).message;
            }
            let is_open = |it: &&Problem| !tolerated.contains(&it.key);
            let is_new = |it: &&Problem| from.find(&it.key).is_none() && is_open(it);
            let mut new = trial.problems.iter().filter(is_new);
            let Some(regression) = new.find(|it| it.is_regression(request)) else {
                return Ok(Ok(trial));
            };
            // If the package has an older error, the move that fixes it may fix the regression too.
            let mut old = trial.problems.iter().filter(|it| is_open(it) && !is_new(it));
            let package = regression.package();
            let old =
                old.find(|it| it.key.is_error && package.is_some() && it.package() == package);
            let next = old.cloned().unwrap_or_else(|| root_cause(regression, &trial, is_new));
            let is_fatal = old.is_none() && next.key.is_error;
            match if depth > 0 { self.fix(&trial, &next, depth - 1)?.ok() } else { None } {
                Some(better) => trial = better,
                None if is_fatal => break next.to_finding(&trial.survey).message,
                None => tolerated.push(next.key),
            }
        };
        Ok(Err(Rejection::CheckFailed { attempt, message }))
    }

    fn has_sdist(&self, problem: &Problem) -> Result<bool> {
        let Some(name) = problem.package() else { return Ok(false) };
        let Some(version) = self.request.choices.installed_version(name) else { return Ok(false) };
        Ok(self.provider.release_list(name)?.sdists.contains(&version.without_local()))
    }
}
