//! Checks a wheel by simulating its installation.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;

use crate::checks::input::unfit_wheel;
use crate::checks::{self, AnyFault, Check, Finding, Findings, Layer};
use crate::cli::commands::checker::Checker;
use crate::cli::commands::env;
use crate::error::Result;
use crate::fix::shell::Shell;
use crate::python::inspect::{Inspector, Origin, Summary};
use crate::report::{self, Report, overview};
use crate::source::{System, paths};
use crate::stack::survey::{Survey, SurveyOptions};
use crate::stack::world::{World, WorldChange};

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
        let summary = Summary::from_wheel(path)?.into();
        Ok(Self { file_name: paths::file_name(path).into_owned(), summary, before })
    }

    pub fn check(&self, checker: &Checker) -> Result<Report> {
        let name = &self.summary.name;
        let options = SurveyOptions {
            checked_wheel: Some(name.clone()),
            entries: Vec::new(),
            ..checker.options.clone()
        };
        let checker = &Checker { options: &options, ..*checker };
        let survey = self.survey_installed(checker)?;
        let uses_cuda = survey.cuda_version_by_package.contains_key(name);
        let mut report = Report::new("env", "");
        let mut findings = checker.check_machine(&survey, uses_cuda, &mut report);
        overview::describe_environment(&survey, &mut report);
        report.set_layer(Layer::Packages, survey.package_id(name).to_string());
        report.facts.clear();
        if self.before.is_partial {
            let reason = "a wheel's symbols are bound only against its entry's `environment`";
            findings.skip(Check::Symbols, reason);
        }

        let Findings { found, mut skipped } = checks::environment::check(&survey);
        let has_kernels =
            self.summary.objects().any(|it| it.gpu_code.as_ref().is_ok_and(|it| !it.is_empty()));
        skipped.retain(|skipped| match skipped.check {
            Check::DriverVersion | Check::DriverSymbols => uses_cuda,
            Check::GpuCode => has_kernels,
            Check::PythonCode => false,
            Check::Interpreter | Check::Symbols => !self.before.is_partial,
            _ => true,
        });
        let before = checks::environment::check(&checker.survey(&self.before)?).found;
        findings.add(Findings { found: self.without_old_faults(found, &before, &survey), skipped });
        findings.add(unfit_wheel::check(&survey, name, &self.file_name));

        let mut shell = Shell::for_environment(self.before.base(), &survey.environment);
        // The wheel is not in that environment, so `fix` would find nothing there.
        shell.fix_args = None;
        let reporter =
            checker.reporter(&shell).stack(&self.before, &survey, report::StackOrigin::Wheel);
        report.add(findings, reporter);
        Ok(report)
    }

    /// Surveys the world with the wheel installed. Missing dependencies make that world partial,
    /// since an installer would add them.
    fn survey_installed(&self, checker: &Checker) -> Result<Survey> {
        let mut world =
            self.before.with([WorldChange::Install(Arc::clone(&self.summary), Origin::Wheel)]);
        let survey = checker.survey(&world)?;
        let mut required = survey.requirements.get(&self.summary.name).into_iter().flatten();
        let installed = &survey.environment.packages;
        if world.is_partial || required.all(|it| installed.get(&it.name).is_some()) {
            return Ok(survey);
        }
        world.is_partial = true;
        checker.survey(&world)
    }

    /// Removes the faults that other packages already had before the wheel was installed.
    fn without_old_faults(
        &self,
        findings: Vec<Finding>,
        before: &[Finding],
        survey: &Survey,
    ) -> Vec<Finding> {
        let key = |fault: &AnyFault| Some((fault.code.name(), fault.package_name()?.to_owned()));
        let old: BTreeSet<_> =
            before.iter().flat_map(|it| it.faults().iter().filter_map(key).collect_vec()).collect();
        let is_new = |fault: &AnyFault| {
            key(fault).is_none_or(|key| !old.contains(&key))
                || fault.involved_packages().any(|name| name == self.summary.name)
        };
        let parts = findings.into_iter().flat_map(|finding| finding.split_by(survey, is_new));
        parts.filter(|part| is_new(&part.faults()[0])).collect()
    }
}
