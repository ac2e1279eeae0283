//! Makes the plan of a report from what the search found.

use std::sync::Arc;

use itertools::Itertools;

use super::compose::Audience;
use super::wording::plan as wording;
use crate::checks::{Finding, Fix, Problem, Severity, Step};
use crate::fix::shell::{Installer, Shell};
use crate::fix::{
    FileEdit, Outcome, Overwrite, PackageChange, Plan, Reason, Remaining, Resolution, Stack, Trial,
};
use crate::plan;
use crate::python::inspect::{PackageId, Summary};
use crate::report::Report;
use crate::source::{Edit, paths};
use crate::text::{count, some};

/// A plan, with its steps.
#[derive(Debug)]
pub struct Proposed {
    pub plan: Plan,
    pub steps: Vec<Step>,
    /// How the steps are spelled.
    pub shell: Shell,
    /// What the steps make of the user's files.
    pub edits: Vec<Edit>,
    /// The packages that an installer will build, of which only the names are known.
    pub unbuilt: Vec<String>,
    /// The releases whose wheels are not on this machine.
    pub downloads: Vec<String>,
    /// The wheels that it installs.
    pub wheels: Vec<Arc<Summary>>,
    pub overwrites: Vec<Overwrite>,
    /// Why the steps may not be applied.
    pub refusal: Option<String>,
}

impl Proposed {
    /// `steps` lead to the `outcome`. `of_machine` are the findings that no change of packages can alter.
    pub fn new(
        outcome: &Outcome,
        mut steps: Vec<Step>,
        stack: &Stack,
        of_machine: &[Finding],
        audience: &Audience,
        shell: &Shell,
    ) -> Self {
        let trial = &outcome.trial;
        let mut after = Report::new("fix", "");
        after.add_judgement(&trial.judgement, &trial.survey, audience);
        let is_open =
            |finding: &Finding| finding.severity == Severity::Error && finding.waiver.is_none();
        let fails = |it: &Finding| {
            it.severity > Severity::Note && it.waiver.is_none() && stack.fails_on_warnings
        };
        let errors = after
            .finish_for(audience, shell)
            .findings
            .into_iter()
            .filter(|it| is_open(it) || fails(it));
        let (by_hand, left): (Vec<_>, Vec<_>) =
            errors.partition(|it| unchecked_fix(it, stack).is_some());
        let unchecked = by_hand.iter().filter_map(|it| unchecked_fix(it, stack)).collect_vec();

        steps.extend(unchecked.iter().flat_map(|fix| fix.steps.clone()));
        let unbuilt = &trial.resolution.unbuilt;
        let unbuilt = (!unbuilt.is_empty())
            .then(|| format!("{} would be built from source", some(unbuilt, 5)));
        let unverified = unchecked
            .iter()
            .map(|fix| format!("this cannot be tried beforehand: {}", fix.summary))
            .chain(unbuilt)
            .collect_vec();

        let is_unfixed = |problem: &Problem| {
            by_hand.iter().all(|it| {
                it.code != problem.code()
                    || !problem.packages().iter().any(|name| it.packages.contains(*name))
            })
        };
        let impasses = outcome.impasses.iter().filter(|it| is_unfixed(&it.problem));
        let mut conflicts = impasses.map(|it| wording::conflict(it, &trial.survey)).collect_vec();
        let spell = |steps: &[Step]| steps.iter().flat_map(|step| shell.commands(step)).collect();
        conflicts
            .iter_mut()
            .flat_map(|it| &mut it.fixes)
            .for_each(|fix| fix.commands = spell(&fix.steps));
        let remaining = left.into_iter().chain(of_machine.iter().cloned()).filter(is_open);
        let overwrites = trial.resolution.overwrites(stack);
        let plan = Plan {
            commands: spell(&steps),
            changes: changes(trial, stack, &overwrites),
            verified: unverified.is_empty(),
            remaining: remaining
                .map(|it| Remaining {
                    code: it.code.name(),
                    package: it.package,
                    message: it.message,
                })
                .collect(),
            download_bytes: trial.resolution.download_size(),
            unverified,
            conflicts,
            ..Plan::default()
        };
        let Resolution { arrivals, rewrites, unbuilt, .. } = &trial.resolution;
        let remote = arrivals.iter().chain(rewrites).filter(|it| !it.is_local);
        Self {
            plan,
            steps,
            shell: shell.clone(),
            edits: Vec::new(),
            unbuilt: unbuilt.clone(),
            downloads: remote.map(|it| it.id.to_string()).collect(),
            wheels: arrivals.iter().chain(rewrites).map(|it| Arc::clone(&it.summary)).collect(),
            overwrites,
            refusal: None,
        }
    }

    /// The packages that it adds, removes or writes anew.
    pub fn changed_packages(&self) -> impl Iterator<Item = &String> {
        let listed = self.plan.changes.iter().map(|it| &it.package);
        listed.chain(self.wheels.iter().map(|it| &it.name)).chain(&self.unbuilt).unique()
    }

    pub fn with_edits(mut self, edits: Vec<Edit>) -> Self {
        let shown =
            edits.iter().map(|it| FileEdit { path: paths::text(&it.path), diff: it.diff() });
        self.plan.edits = shown.collect();
        Self { edits, ..self }
    }

    /// Marks it as a plan that was not seen to work, and that `--apply` will not run.
    pub fn refuse(&mut self, reason: &str) {
        self.plan.verified = false;
        self.plan.unverified.push(reason.to_owned());
        self.refusal = Some(reason.to_owned());
    }
}

/// The steps that make the trial's world, for this shell's installer.
pub fn steps_of(trial: &Trial, shell: &Shell) -> Vec<Step> {
    trial.steps().into_iter().map(|step| for_installer(step, trial, shell)).collect()
}

/// A finding's best fix, if it is one that works on the system or through conda, where no world can follow.
fn unchecked_fix<'a>(finding: &'a Finding, stack: &Stack) -> Option<&'a Fix> {
    let is_beyond_worlds = |step: &Step| match step {
        Step::Run { command, .. } => command[0].0 != "stackcheck",
        Step::CondaInstall { .. }
        | Step::CondaRemove { .. }
        | Step::SystemInstall { .. }
        | Step::AppendLine { .. } => true,
        _ => false,
    };
    let respects_keep =
        |fix: &&Fix| plan::moved_by(&fix.steps).iter().all(|name| !stack.kept.contains(name));
    finding.fixes.first().filter(|fix| fix.steps.iter().any(is_beyond_worlds)).filter(respects_keep)
}

/// A file that lists a release has to change with it, even where another package's pin implies the change.
/// A project names its own indexes.
fn for_installer(mut step: Step, trial: &Trial, shell: &Shell) -> Step {
    let pins = match &shell.installer {
        Installer::UvProject(project) => &project.pins,
        Installer::Listed(list) => &list.pins,
        Installer::Pip | Installer::Uv => return step,
    };
    if let Step::Install(install) = &mut step
        && !install.reinstall
    {
        let implied = trial.implied().map(|arrival| arrival.id.pin());
        install
            .along
            .extend(implied.filter(|new| pins.for_package(new).any(|pin| !pin.admits(new))));
        install.index_url.take_if(|_| matches!(shell.installer, Installer::UvProject(_)));
    }
    step
}

fn changes(trial: &Trial, stack: &Stack, overwrites: &[Overwrite]) -> Vec<PackageChange> {
    let resolution = &trial.resolution;
    let change = |id: &PackageId, to: Option<String>, reason: &Reason| PackageChange {
        package: id.name.clone(),
        from: stack.environment.packages.get(&id.name).map(|old| old.version.clone()),
        to,
        why: wording::reason(reason, &trial.survey),
        is_implied: matches!(reason, Reason::Orphaned) || trial.implied().any(|it| it.id == *id),
    };
    let arrivals = resolution
        .arrivals
        .iter()
        .map(|it| change(&it.id, it.id.version.clone(), &trial.reason_to_install(it, stack)));
    let removals = resolution.removals.iter().map(|(id, reason)| change(id, None, reason));
    let rewrites = resolution.rewrites.iter().filter_map(|it| {
        Some(change(&it.id, it.id.version.clone(), trial.reason_to_rewrite(&it.id.name)?))
    });
    let all = arrivals.chain(removals).chain(rewrites).unique_by(|it| it.package.clone());
    let all = all.map(|mut change| {
        let own = overwrites.iter().filter(|it| it.by == change.package && !it.is_empty);
        let effects = own.filter_map(|it| Some((it.owner.as_ref()?, it.is_deletion)));
        for (files, (owner, is_deletion)) in effects.sorted().dedup_with_count() {
            let verb = if is_deletion { "deletes" } else { "overwrites" };
            change.why += &format!("; it {verb} {} of {owner}", count(files, "file"));
            change.is_implied = false;
        }
        change
    });
    all.sorted_by_key(|it| (it.is_implied, it.package != "torch")).collect()
}
