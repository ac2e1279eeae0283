//! Fixes one flaw after another, each by the first proposal that is seen to work.

use std::cell::{Cell, RefCell};
use std::collections::{HashSet, VecDeque};

use super::draft::Draft;
use super::flaw::{Flaw, Key};
use super::market::Market;
use super::obstacle::{Impasse, Obstacle};
use super::proposals::Proposal;
use super::screen::Screen;
use super::stack::Stack;
use super::trial::Trial;
use crate::error::Result;

/// Each trial may download gigabytes, so their number is bounded: for one flaw, and in all.
const MAX_TRIALS_OF_FLAW: usize = 8;
const MAX_TRIALS: usize = 48;
/// How long a chain may be of moves that each fix the harm of the one before.
const MAX_DEPTH: usize = 2;

#[derive(Debug)]
pub struct Outcome {
    /// It has no error that the stack did not have.
    pub trial: Trial,
    pub impasses: Vec<Impasse>,
}

struct Search<'a> {
    stack: &'a Stack<'a>,
    market: &'a Market<'a>,
    rejected: &'a [(String, String)],
    trials: Cell<usize>,
    tried: RefCell<HashSet<String>>,
}

/// What came of the attempts on one flaw.
type Fixed = Result<Trial, Vec<Obstacle>>;

/// How far one order of fixing got.
struct Pass {
    /// `None` if it fixed nothing.
    trial: Option<Trial>,
    given_up: Vec<(Key, Vec<Obstacle>)>,
}

/// `rejected` holds the [decisions](Trial::decisions) of plans that turned out not to hold, each with why.
pub fn search(
    stack: &Stack,
    market: &Market,
    start: Trial,
    rejected: &[(String, String)],
) -> Result<Outcome> {
    let search =
        Search { stack, market, rejected, trials: Cell::new(0), tried: RefCell::default() };
    let mut pass = search.fix_all(&start, None)?;
    if let Some(better) = search.reconsider_torch(&start, &pass)? {
        pass = better;
    }
    let (trial, mut impasses) = (pass.trial.unwrap_or(start), Vec::new());
    for (key, obstacles) in pass.given_up.into_iter().filter(|(_, it)| !it.is_empty()) {
        if let Some(flaw) = trial.find(&key) {
            impasses.push(Impasse {
                problem: (*flaw.part).clone(),
                obstacles,
                has_sdist: search.has_sdist(flaw)?,
            });
        }
    }
    Ok(Outcome { trial, impasses })
}

fn root_cause<'t>(flaw: &'t Flaw, trial: &'t Trial, is_open: impl Fn(&&Flaw) -> bool) -> &'t Flaw {
    let cause_of = |flaw: &&'t Flaw| {
        trial.flaws.iter().filter(&is_open).find(|other| flaw.follows_from(other))
    };
    std::iter::successors(Some(flaw), cause_of).take(trial.flaws.len()).last().unwrap_or(flaw)
}

impl Search<'_> {
    /// Goes on from `trial`, or else from `start`.
    fn fix_all(&self, start: &Trial, mut trial: Option<Trial>) -> Result<Pass> {
        let mut given_up: Vec<(Key, Vec<Obstacle>)> = Vec::new();
        loop {
            let from = trial.as_ref().unwrap_or(start);
            let is_open = |flaw: &&Flaw| given_up.iter().all(|(key, _)| *key != flaw.key);
            let mut open = from.flaws.iter().filter(is_open);
            let Some(goal) = open.find(|flaw| flaw.needs_fixing(self.stack)) else {
                return Ok(Pass { trial, given_up });
            };
            let flaw = root_cause(goal, from, is_open).clone();
            match self.fix(from, &flaw, MAX_DEPTH)? {
                Ok(better) => trial = Some(better),
                Err(obstacles) => given_up.push((flaw.key, obstacles)),
            }
        }
    }

    /// The torch that was chosen for one flaw may leave another with no way out. Then that other flaw
    /// gets to choose first.
    fn reconsider_torch(&self, start: &Trial, pass: &Pass) -> Result<Option<Pass>> {
        let Some(end) = pass.trial.as_ref().filter(|it| it.draft.moves_torch()) else {
            return Ok(None);
        };
        for stuck in end.failures(self.stack).filter_map(|flaw| start.find(&flaw.key)) {
            self.tried.take();
            let Ok(first_move) = self.fix(start, stuck, MAX_DEPTH)? else { continue };
            let other = self.fix_all(start, Some(first_move))?;
            let left = |trial: &Trial| trial.failures(self.stack).count();
            if other.trial.as_ref().is_some_and(|it| left(it) < left(end)) {
                return Ok(Some(other));
            }
        }
        Ok(None)
    }

    fn fix(&self, from: &Trial, flaw: &Flaw, depth: usize) -> Result<Fixed> {
        let screen =
            Screen { stack: self.stack, market: self.market, survey: &from.survey, torch: None };
        let (mut obstacles, mut attempts) = (Vec::new(), 0);
        let proposals = screen.proposals(from, flaw, &mut obstacles)?;
        let mut queue: VecDeque<_> =
            proposals.into_iter().map(|proposal| (proposal, false)).collect();
        while let Some((proposal, is_last_resort)) = queue.pop_front() {
            let drafts = match &proposal {
                Proposal::Steps(steps) => screen.follow_steps(from, flaw, steps).map(|it| vec![it]),
                Proposal::Move(name, versions) => screen.moves(from, flaw, name, versions)?,
                Proposal::Lineup(lineup) => match screen.line_up(from, flaw, lineup)? {
                    // One that serves every extension is better, whatever it costs.
                    Ok((_, false)) if !is_last_resort => {
                        queue.push_back((proposal, true));
                        continue;
                    }
                    other => other.map(|(draft, _)| vec![draft]),
                },
            };
            let drafts = drafts.map_err(|obstacle| obstacles.push(obstacle)).unwrap_or_default();
            for draft in drafts
                .into_iter()
                .filter(|it| self.tried.borrow_mut().insert(it.news_since(&Draft::default())))
            {
                if attempts == MAX_TRIALS_OF_FLAW || self.trials.get() == MAX_TRIALS {
                    obstacles.push(Obstacle::Limit(attempts));
                    return Ok(Err(obstacles));
                }
                attempts += 1;
                self.trials.update(|count| count + 1);
                match self.attempt(screen, from, flaw, draft, depth)? {
                    Ok(trial) => return Ok(Ok(trial)),
                    Err(obstacle) => obstacles.push(obstacle),
                }
            }
        }
        Ok(Err(obstacles))
    }

    /// Succeeds if the flaw is gone, once any harm that the draft does has been fixed too.
    fn attempt(
        &self,
        screen: Screen,
        from: &Trial,
        flaw: &Flaw,
        draft: Draft,
        depth: usize,
    ) -> Result<Result<Trial, Obstacle>> {
        let attempt = draft.news_since(&from.draft);
        tracing::debug!(code = %flaw.key.code, package = flaw.package(), attempt, "trying");
        let decisions = draft.news_since(&Draft::default());
        if let Some((_, reason)) = self.rejected.iter().find(|(known, _)| *known == decisions) {
            return Ok(Err(Obstacle::Unsolvable { attempt, reason: reason.clone() }));
        }
        let mut trial = match screen.resolve(&draft)? {
            Ok(resolution) => Trial::run(self.stack, draft, resolution)?,
            Err(reason) => return Ok(Err(Obstacle::Unsolvable { attempt, reason })),
        };
        let mut tolerated = Vec::new();
        loop {
            if let Some(same) = trial.find(&flaw.key) {
                return Ok(Err(Obstacle::Fails { attempt, problem: (*same.part).clone() }));
            }
            let is_open = |it: &&Flaw| !tolerated.contains(&it.key);
            let is_new = |it: &&Flaw| from.find(&it.key).is_none() && is_open(it);
            let Some(harm) = trial.flaws.iter().filter(is_new).find(|it| it.is_harm(self.stack))
            else {
                return Ok(Ok(trial));
            };
            // A package that has to move anyway may take its new flaw with it.
            let mut older =
                trial.flaws.iter().filter(|it| is_open(it) && !is_new(it) && it.key.is_error);
            let older = older.find(|it| it.package().is_some() && it.package() == harm.package());
            let next = older.unwrap_or_else(|| root_cause(harm, &trial, is_new)).clone();
            let is_fatal = older.is_none() && next.key.is_error;
            match if depth > 0 { self.fix(&trial, &next, depth - 1)?.ok() } else { None } {
                Some(better) => trial = better,
                None if is_fatal => {
                    return Ok(Err(Obstacle::Fails { attempt, problem: (*next.part).clone() }));
                }
                None => tolerated.push(next.key),
            }
        }
    }

    fn has_sdist(&self, flaw: &Flaw) -> Result<bool> {
        let Some((name, version)) =
            flaw.package().and_then(|it| Some((it, self.stack.installed_version(it)?)))
        else {
            return Ok(false);
        };
        Ok(self.market.listing(name)?.sdists.contains(&version.without_local()))
    }
}
