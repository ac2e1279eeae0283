//! Checks a stack, plans its fix, and applies the plan if `--apply` is passed.

use super::apply;
use super::options::Options;
use super::planner::Planner;
use super::stack::Stack;
use crate::checks::{Finding, Severity};
use crate::cli::commands::checker::Checker;
use crate::cli::commands::target::DescribedMachine;
use crate::error::{Error, Result};
use crate::fix::Plan;
use crate::fix::shell::InstallMethod;
use crate::packaging::IndexArgs;
use crate::report::{Report, ReportSection};
use crate::text::list_first;

/// The settings of one run, which may plan for an environment and then for its project.
struct Run<'a> {
    options: &'a Options,
    machine: DescribedMachine,
    indexes: IndexArgs,
    fails_on_warnings: bool,
}

/// Runs `fix`. The plan has to fix every finding whose severity is at least `fail_on`.
pub fn run(options: &Options, fail_on: Severity) -> Result<Report> {
    let machine = options.target.resolve()?;
    let indexes = machine.index_args(&options.indexes);
    let run = Run { options, machine, indexes, fails_on_warnings: fail_on < Severity::Error };
    let stack = Stack::open(options, &run.indexes)?;
    let report = run.fix(&stack)?;

    // An environment can pass while it lacks some of its project's requirements.
    let Stack::Installed(installed) = &stack else { return Ok(report) };
    let is_owned = installed.project.as_ref().is_some_and(|it| it.owns_environment);
    let unmet = if installed.has_project_folder && is_owned {
        installed.unmet_requirements()
    } else {
        Vec::new()
    };
    if unmet.is_empty() || !report.plan.as_ref().is_some_and(Plan::is_empty) {
        return Ok(report);
    }
    let (prefix, unmet) = (installed.prefix().display(), list_first(unmet, 3));
    let note =
        format!("{prefix} passes, but does not have {unmet}, so its project was checked too");
    let stack = Stack::locked(&Stack::input_path(options)?, options, &run.indexes);
    let hint = "To check the environment alone, name it.";
    let stack = stack.map_err(|error| Error::usage(format!("{note}: {error}\n{hint}")))?;
    let mut report = run.fix(&stack)?;
    report.sections.insert(0, ReportSection::Text(note + "."));
    Ok(report)
}

impl Run<'_> {
    fn fix(&self, stack: &Stack) -> Result<Report> {
        let Self { options, ref machine, ref indexes, fails_on_warnings } = *self;
        let subject = &stack.subject();
        // A lock is never checked against this machine.
        let no_host = options.no_host || matches!(stack, Stack::Locked(_));
        let target = options.target.unless_local(no_host);
        options.waivers.apply(target, |audience| {
            if options.apply {
                stack.require_changeable()?;
            }
            options.survey.validate_entries(std::slice::from_ref(subject.world), subject.path)?;
            let survey_options = options.survey.to_options(&options.hashes)?;
            let checker = Checker::against(machine, &survey_options, audience);
            let checker = &checker.probe_host_if(target.is_none());
            let (mut report, survey) = stack.check(checker)?;
            let mut shell = stack.shell();
            shell.indexes = indexes.clone();
            // pip has no `--torch-backend`, and uv can install into any environment.
            if indexes.torch_backend.is_some() && matches!(shell.installer, InstallMethod::Pip) {
                shell.installer = InstallMethod::Uv;
            }
            let planner = Planner { subject, options, checker, shell: &shell, fails_on_warnings };
            let mut proposed = planner.propose(survey)?;
            let reopen = || stack.reopen(options, indexes);
            if options.apply
                && !proposed.steps.is_empty()
                && let Some(fixed) = apply::apply_plan(&mut proposed, subject, options.yes, reopen)?
            {
                let checked = fixed.check(checker);
                report = checked.map_err(|error| apply::recheck_error(&proposed.plan, &error))?.0;
            }
            let is_warning = |it: &Finding| {
                it.severity == Severity::Warning && !report.is_failure(it) && it.waiver.is_none()
            };
            if report.findings().iter().any(is_warning) {
                let note = "the warnings; `--fail-on warning` fixes those too";
                proposed.plan.not_considered.push(note.into());
            }
            report.plan = Some(proposed.plan);
            Ok(report)
        })
    }
}
