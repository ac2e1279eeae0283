//! Finds a plan for a subject: searches for one, and tries it on a copy of the user's files.

use std::collections::BTreeSet;

use super::dry_run::{DryRun, Objection};
use super::options::Options;
use super::searching::Search;
use super::subject::Subject;
use crate::checks::Finding;
use crate::cli::commands::env::Job;
use crate::cli::commands::target::DescribedMachine;
use crate::error::{Error, Result};
use crate::fix::shell::{Installer, Shell};
use crate::fix::{self, Market, Outcome, Stack, Trial};
use crate::packaging::LockKind;
use crate::python::Environment;
use crate::python::inspect::normalise;
use crate::python::requirements::Requirement;
use crate::report::Report;
use crate::report::plan::{Proposed, steps_of};
use crate::stack::survey::Survey;
use crate::stack::world::World;

/// How many plans are tried on the user's files before the first is shown as one that does not hold.
const MAX_DRY_RUNS: usize = 4;

#[derive(Debug)]
pub struct Planning<'a> {
    pub subject: &'a Subject,
    pub options: &'a Options,
    pub job: &'a Job<'a>,
    pub shell: &'a Shell,
    pub fails_on_warnings: bool,
}

impl Planning<'_> {
    /// `survey` is the subject's.
    pub fn propose(&self, survey: Survey) -> Result<Proposed> {
        let Self { subject, job, shell, .. } = *self;
        let mut of_machine = Report::new("fix", "");
        job.describe_machine(&survey, !survey.cuda_users.is_empty(), &mut of_machine);
        let of_machine = of_machine.finish_for(job.audience, shell).findings;

        // The driver is probed once. No plan changes it.
        let machine =
            DescribedMachine { target: survey.target.clone(), ..DescribedMachine::default() };
        let judge = |world: &World| {
            let job = Job { machine: Some(&machine), ..*job };
            let survey = job.survey(world)?;
            let judgement = job.judge(world, &survey)?;
            Ok((survey, judgement))
        };
        let (environment, markers) = (subject.world().view()?.environment, survey.markers.clone());
        // Every line of a `pylock.toml` is a result, and none a wish.
        let written = subject.file().filter(|(file, _)| file.kind != LockKind::Pylock);
        let declared = written.map(|(file, selection)| {
            let pins = file.written_pins(selection, &markers);
            pins.iter().filter_map(|pin| Requirement::under_any_marker(&pin.requirement)).collect()
        });
        let workspace = written.and_then(|(file, _)| file.workspace.as_deref());
        let mut stack = Stack {
            world: subject.world().clone(),
            kept: self.kept(&environment)?,
            declared,
            members: workspace.iter().flat_map(|it| it.member_names()).cloned().collect(),
            unsynced: Vec::new(),
            loses_orphans: matches!(shell.installer, Installer::UvProject(_)),
            waivers: &job.audience.waivers,
            fails_on_warnings: self.fails_on_warnings,
            judge: &judge,
            environment,
            markers,
        };
        let judgement = job.judge(subject.world(), &survey)?;
        let trial = Trial::unchanged(&stack, survey, judgement);
        if !trial.needs_fixing(&stack) {
            let outcome = Outcome { trial, impasses: Vec::new() };
            return Ok(Proposed::new(
                &outcome,
                Vec::new(),
                &stack,
                &of_machine,
                job.audience,
                shell,
            ));
        }

        let target = subject.target()?;
        let search = Search::prepare(subject, shell, &target, self.options.install.timeout())?;
        let market = search.market(subject, shell)?;
        let dry_run = DryRun::of(subject, &search.resolver, &market);
        if let Some(dry_run) = &dry_run {
            stack.unsynced = dry_run.unsynced()?;
        }
        let mut proposed = self.first_that_holds(&stack, &market, dry_run, trial, &of_machine)?;
        proposed.plan.not_considered.splice(..0, search.gaps(&market));
        Ok(proposed)
    }

    /// The search sees one platform, and only the pins in the user's own files. So a plan that it finds
    /// may not hold for the files as a whole, and it is then asked for the next.
    fn first_that_holds(
        &self,
        stack: &Stack,
        market: &Market,
        dry_run: Option<DryRun>,
        start: Trial,
        of_machine: &[Finding],
    ) -> Result<Proposed> {
        let propose = |outcome: &Outcome, steps, shell: &Shell| {
            Proposed::new(outcome, steps, stack, of_machine, self.job.audience, shell)
        };
        let (mut start, mut rejected) = (Some(start), Vec::<(String, String)>::new());
        let mut first: Option<Proposed> = None;
        while rejected.len() < MAX_DRY_RUNS {
            let start = start.take().map_or_else(|| Trial::of_stack(stack), Ok)?;
            let mut outcome = fix::search(stack, market, start, &rejected)?;
            let steps = steps_of(&outcome.trial, self.shell);
            let mut proposed = propose(&outcome, steps.clone(), self.shell);
            if first
                .as_ref()
                .is_some_and(|it| proposed.plan.remaining.len() > it.plan.remaining.len())
            {
                break;
            }
            let changes_packages = steps.iter().any(|step| step.changes_packages());
            let Some(dry_run) = dry_run.as_ref().filter(|_| changes_packages) else {
                return Ok(proposed);
            };
            let attempt = dry_run.attempt(stack, &outcome.trial, &steps, self.shell)?;
            let objection = match attempt.result {
                Ok(actual) => {
                    outcome.trial = actual.unwrap_or(outcome.trial);
                    let mut proposed =
                        propose(&outcome, steps, &attempt.shell).with_edits(attempt.edits);
                    let passed_over =
                        rejected.iter().map(|(plan, why)| format!("{plan}, since {why}"));
                    let effects = dry_run.side_effects(&proposed.plan, &attempt.lock_changes);
                    proposed.plan.not_considered.extend(passed_over.chain(effects));
                    return Ok(proposed);
                }
                Err(objection) => objection,
            };
            proposed = proposed.with_edits(attempt.edits);
            proposed.refuse(objection.reason());
            let Objection::Conflict(reason) = objection else {
                return Ok(first.unwrap_or(proposed));
            };
            rejected.push((outcome.trial.decisions(), reason));
            first.get_or_insert(proposed);
        }
        Ok(first.expect("the loop ends only after a plan was rejected"))
    }

    /// A misspelt name would otherwise leave the package free to move.
    fn kept(&self, environment: &Environment) -> Result<BTreeSet<String>> {
        let known = |name: &String| match environment.packages.get(&normalise(name.trim())) {
            Some(package) => Ok(package.name.clone()),
            None => Err(Error::invalid(
                self.subject.path(),
                format!("it has no package {name}, which --keep names"),
            )),
        };
        self.options.keep.iter().map(known).collect()
    }
}
