//! A wheel, judged as what installing it would make.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use crate::checks::environment::{judge, platform};
use crate::checks::{Check, Finding, Judgement, Layer, Omission, Problem, Step, Word};
use crate::cli::commands::env::{self, Job};
use crate::error::Result;
use crate::fix::shell::Shell;
use crate::python::Environment;
use crate::python::inspect::{Inspector, Origin, Summary};
use crate::report::{Report, overview};
use crate::source::{System, paths};
use crate::stack::survey::{Survey, SurveyOptions};
use crate::stack::world::{Change, World};

/// A wheel, and the world into which it would be installed.
#[derive(Debug)]
pub struct Wheel {
    file_name: String,
    summary: Arc<Summary>,
    before: World,
}

impl Wheel {
    pub fn open(path: &Path, environment: Option<&Path>) -> Result<Self> {
        let before = match environment {
            Some(_) => env::open(&Inspector::new(System::open(None)?), environment)?,
            None => World::empty()?,
        };
        Ok(Self {
            file_name: paths::file_name(path).into_owned(),
            summary: Summary::of_wheel(path)?.into(),
            before,
        })
    }

    pub fn check(&self, job: &Job) -> Result<Report> {
        let name = &self.summary.name;
        let options = SurveyOptions {
            shipped: Some(name.clone()),
            entry_modules: Vec::new(),
            ..job.options.clone()
        };
        let job = &Job { options: &options, ..*job };
        let survey = self.survey_installed(job)?;
        let uses_cuda = survey.cuda_users.contains_key(name);
        let mut report = Report::new("env", "");
        job.describe_machine(&survey, uses_cuda, &mut report);
        overview::environment(&survey, &mut report);
        report.layer(Layer::Packages, survey.package_id(name).to_string());
        report.facts.clear();
        if self.before.is_partial {
            report
                .skip(Check::Symbols, "a wheel's are bound only against its entry's `environment`");
        }

        let Judgement { problems, mut omissions } = judge(&survey);
        let has_kernels = self
            .summary
            .objects()
            .any(|object| object.gpu_code.as_ref().is_ok_and(|code| !code.is_empty()));
        omissions.retain(|omission| match omission {
            Omission::NoDriver | Omission::NoDriverExports => uses_cuda,
            Omission::NoGpu => has_kernels,
            Omission::NoInterpreter | Omission::AssumedLibraries(_) => !self.before.is_partial,
            _ => true,
        });
        let mut problems = self.own(&problems, &judge(&job.survey(&self.before)?).problems);
        let unfit = platform::unfit_wheel(&survey, name, &self.file_name);
        problems.extend(unfit.map(|fault| Problem::UnfitWheel(vec![fault])));
        report.add_judgement(&Judgement { problems, omissions }, &survey, job.audience);
        report.findings.iter_mut().for_each(|finding| drop_paths(finding, &survey.environment));
        let mut shell = Shell::for_environment(self.before.base(), &survey.environment);
        // The wheel is not in that environment, so `fix` would find nothing there.
        shell.fix_arguments = None;
        Ok(report.finish_for(job.audience, &shell))
    }

    /// An installer would also bring the requirements that the environment lacks.
    fn survey_installed(&self, job: &Job) -> Result<Survey> {
        let mut world =
            self.before.with([Change::Install(Arc::clone(&self.summary), Origin::Wheel)]);
        let survey = job.survey(&world)?;
        let mut required = survey.requirements.get(&self.summary.name).into_iter().flatten();
        if world.is_partial
            || required
                .all(|requirement| survey.environment.packages.get(&requirement.name).is_some())
        {
            return Ok(survey);
        }
        world.is_partial = true;
        job.survey(&world)
    }

    /// Leaves out what was wrong with other packages before the wheel came.
    fn own(&self, problems: &[Problem], earlier: &[Problem]) -> Vec<Problem> {
        let earlier = earlier.iter().flat_map(Problem::faults);
        let earlier: BTreeSet<_> =
            earlier.filter_map(|fault| Some((fault.code.name(), fault.package_name()?))).collect();
        let parts = problems.iter().flat_map(|problem| {
            problem.split(problem.faults().into_iter().map(|fault| {
                let is_old = fault
                    .package_name()
                    .is_some_and(|name| earlier.contains(&(fault.code.name(), name)));
                !is_old || fault.packages().any(|name| name == self.summary.name)
            }))
        });
        parts.filter_map(|(is_own, part)| is_own.then_some(part)).collect()
    }
}

/// A wheel's files are nowhere on disk, so nothing may point at one or act on it.
fn drop_paths(finding: &mut Finding, environment: &Environment) {
    let is_in_wheel = |word: &Word| {
        environment.owner_at(Path::new(word)).is_some_and(|owner| owner.origin == Origin::Wheel)
    };
    finding.location = None;
    for fix in &mut finding.fixes {
        fix.steps.retain(
            |step| !matches!(step, Step::Run { command, .. } if command.iter().any(is_in_wheel)),
        );
    }
}
