//! From the options to a report with its plan.

use super::apply;
use super::options::Options;
use super::planning::Planning;
use super::subject::Subject;
use crate::checks::{Finding, Severity};
use crate::cli::commands::env::Job;
use crate::cli::commands::target::DescribedMachine;
use crate::error::{Error, Result};
use crate::fix::Plan;
use crate::fix::shell::Installer;
use crate::packaging::Indexes;
use crate::report::{Report, Section};
use crate::text::some;

/// What stays the same, whichever subject is planned for.
struct Run<'a> {
    options: &'a Options,
    machine: DescribedMachine,
    indexes: Indexes,
    fails_on_warnings: bool,
}

/// `fail_on` is the least severity that fails the run, and so that the plan has to fix.
pub fn run(options: &Options, fail_on: Severity) -> Result<Report> {
    let machine = options.target.resolve()?;
    let indexes = machine.indexes_for_it(&options.indexes);
    let run = Run { options, machine, indexes, fails_on_warnings: fail_on < Severity::Error };
    let subject = Subject::open(options, &run.indexes)?;
    let report = run.fix(&subject)?;

    // A sound environment says nothing of what its project asks for and it does not have.
    let Subject::Installed(stack) = &subject else { return Ok(report) };
    let is_own = stack.is_implied && stack.project.as_ref().is_some_and(|it| it.owns_environment);
    let unmet = if is_own { stack.unmet() } else { Vec::new() };
    if unmet.is_empty() || !report.plan.as_ref().is_some_and(Plan::is_empty) {
        return Ok(report);
    }
    let (prefix, unmet) = (stack.prefix().display(), some(unmet, 3));
    let note =
        format!("{prefix} passes, but does not have {unmet}, so its project was checked too");
    let subject =
        Subject::locked(&Subject::path_in(options)?, options, &run.indexes).map_err(|error| {
            Error::usage(format!("{note}: {error}\nTo check the environment alone, name it."))
        })?;
    let mut report = run.fix(&subject)?;
    report.sections.insert(0, Section::Text(note + "."));
    Ok(report)
}

impl Run<'_> {
    fn fix(&self, subject: &Subject) -> Result<Report> {
        let Self { options, machine, indexes, fails_on_warnings } = self;
        let is_described = options.no_host
            || options.target.names_a_machine()
            || matches!(subject, Subject::Locked(_));
        options.waiving.around(is_described.then_some(&options.target), |audience| {
            if options.apply {
                subject.refuse_unless_changeable()?;
            }
            options
                .depth
                .refuse_unknown_entries(std::slice::from_ref(subject.world()), subject.path())?;
            let survey_options = options.depth.survey_options(&options.matrix)?;
            let job = &Job {
                machine: is_described.then_some(machine),
                expect_gpus: options.target.expect_gpus,
                ..Job::against(machine, &survey_options, audience)
            };
            let (mut report, survey) = subject.check(job)?;
            let mut shell = subject.shell();
            shell.indexes = indexes.clone();
            // pip has no such option, and uv can install into any environment.
            if indexes.torch_backend.is_some() && matches!(shell.installer, Installer::Pip) {
                shell.installer = Installer::Uv;
            }
            let planning = Planning {
                subject,
                options,
                job,
                shell: &shell,
                fails_on_warnings: *fails_on_warnings,
            };
            let mut proposed = planning.propose(survey)?;
            if options.apply && !proposed.steps.is_empty() {
                let reopen = || subject.reopen(options, indexes);
                if let Some(result) = apply::carry_out(&mut proposed, subject, options.yes, reopen)?
                {
                    report = result
                        .check(job)
                        .map_err(|error| apply::unchecked(&proposed.plan, &error))?
                        .0;
                }
            }
            let is_warning = |it: &Finding| {
                it.severity == Severity::Warning && !report.fails(it) && it.waiver.is_none()
            };
            if report.findings.iter().any(is_warning) {
                proposed
                    .plan
                    .not_considered
                    .push("the warnings; `--fail-on warning` fixes those too".into());
            }
            Ok(Report { plan: Some(proposed.plan), ..report })
        })
    }
}
