//! `stackcheck env`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;

use super::installed::InstalledStack;
use super::pending::PendingInstall;
use super::target::{DescribedMachine, TargetOptions};
use super::waiving::Waiving;
use crate::checks::environment::import::{self, ImportRun};
use crate::checks::machine::Purpose;
use crate::checks::{self, Check, Code, Finding, Fix, Judgement, Omission};
use crate::error::{Error, Result};
use crate::fix::shell::Shell;
use crate::machine::host::{Host, Probing};
use crate::machine::probes::child::Finished;
use crate::machine::probes::import as probe;
use crate::machine::probes::import::Event;
use crate::packaging::Indexes;
use crate::python::Installation;
use crate::python::inspect::Inspector;
use crate::python::torch::releases::Releases;
use crate::report::{Audience, Report, overview};
use crate::source::{System, paths};
use crate::stack::survey::{Survey, SurveyOptions, entry_points, reach};
use crate::stack::world::{Machine, World};
use crate::text::flagged;

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// A venv, a conda prefix, an interpreter or a site-packages [default: the active environment, else python3]
    pub path: Option<PathBuf>,
    /// Check files alone. The driver's libraries count as present
    #[arg(long)]
    pub no_host: bool,
    /// Read everything from under this folder, and run no probe
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Confirm by importing these modules [default: each --entry, else torch and what links to it]. This runs their code
    #[arg(long, value_name = "MODULES", num_args = 0.., value_delimiter = ',', value_parser = module_name, conflicts_with = "root")]
    pub import: Option<Vec<String>>,
    /// The time limit for the import and for each probe [default: 120 and 60]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout: Option<u32>,
    /// A further index of torch builds, made by `stackcheck index`
    #[arg(long, value_name = "FILE")]
    pub matrix: Vec<PathBuf>,
    /// Judge it as it would be after installing this, such as torch==2.10.0. Nothing is installed
    #[arg(long, value_name = "SPEC", conflicts_with = "import", value_parser = NonEmptyStringValueParser::new())]
    pub with: Vec<String>,
    #[command(flatten)]
    pub depth: Depth,
    #[command(flatten)]
    pub target: TargetOptions,
    #[command(flatten)]
    pub waiving: Waiving,
    #[command(flatten)]
    pub indexes: Indexes,
}

// The options that `env` and `image` pass on to the survey. A doc comment would become their help.
#[derive(Debug, Default, clap::Args)]
pub struct Depth {
    /// A module that you will import. A fault that no entry point reaches is a warning at most [default: the project's dependencies, else the packages that nothing requires]
    #[arg(long, value_name = "MODULE", value_delimiter = ',', value_parser = module_name)]
    pub entry: Vec<String>,
    /// Read every native file whole, to find one that is damaged at its right size
    #[arg(long)]
    pub verify_hashes: bool,
}

impl Depth {
    /// A misspelt entry point would otherwise be passed over in silence.
    pub fn refuse_unknown_entries(&self, worlds: &[World], subject: &Path) -> Result<()> {
        let views: Vec<_> = worlds.iter().map(World::view).collect::<Result<_>>()?;
        match self
            .entry
            .iter()
            .find(|module| !views.iter().any(|view| entry_points::has_module(view, module)))
        {
            Some(module) => Err(Error::invalid(
                subject,
                format!("it has no module {module}, which --entry names"),
            )),
            None => Ok(()),
        }
    }

    pub fn survey_options(&self, indexes: &[PathBuf]) -> Result<SurveyOptions> {
        Ok(SurveyOptions {
            releases: Releases::with_user_indexes(indexes)?.into(),
            entry_modules: self.entry.clone(),
            verifies_hashes: self.verify_hashes,
            shipped: None,
        })
    }
}

/// How one world is to be checked.
#[derive(Debug, Clone, Copy)]
pub struct Job<'a> {
    /// Without a described machine, the system's own is examined.
    pub machine: Option<&'a DescribedMachine>,
    pub expect_gpus: Option<usize>,
    pub options: &'a SurveyOptions,
    pub audience: &'a Audience,
    pub import: Option<&'a [String]>,
    pub time_limit: Option<Duration>,
}

impl<'a> Job<'a> {
    /// Judges the files against a described machine, and runs nothing.
    pub fn against(
        machine: &'a DescribedMachine,
        options: &'a SurveyOptions,
        audience: &'a Audience,
    ) -> Self {
        Self {
            machine: Some(machine),
            expect_gpus: None,
            options,
            audience,
            import: None,
            time_limit: None,
        }
    }

    /// The options with which `fix` would judge as it does.
    pub fn words(&self) -> Vec<OsString> {
        let machine = self.machine.map(|machine| match &machine.words[..] {
            [] => vec!["--no-host".into()],
            words => words.to_vec(),
        });
        [machine.unwrap_or_default(), flagged("--entry", &self.options.entry_modules)].concat()
    }

    pub fn survey(&self, world: &World) -> Result<Survey> {
        let probing = Probing::default();
        let machine = match self.machine {
            Some(machine) => Machine::Described(machine.target.clone()),
            None => Machine::Own(Probing {
                time_limit: self.time_limit.unwrap_or(probing.time_limit),
                ..probing
            }),
        };
        Survey::take(&world.on(machine), self.options)
    }

    /// The checks of `survey`, weighed by what the entry points reach in its `world`.
    pub fn judge(&self, world: &World, survey: &Survey) -> Result<Judgement> {
        let mut judgement = checks::environment::judge(survey);
        let suspects = checks::environment::users_of_errors(&judgement);
        if !suspects.is_empty() {
            let unreached = reach::unreached(
                &world.view()?,
                &survey.markers,
                &self.options.entry_modules,
                suspects,
            );
            checks::environment::excuse_unreached(&unreached, &mut judgement);
        }
        Ok(judgement)
    }

    /// Says what is known of the machine. Why CUDA fails there counts only if the stack `uses_cuda`.
    pub fn describe_machine(&self, survey: &Survey, uses_cuda: bool, report: &mut Report) {
        if let Some(machine) = self.machine {
            machine.describe(report);
            report.findings.extend(machine.fault.clone().filter(|_| uses_cuda));
        }
        match &survey.host {
            Some(host) if uses_cuda || self.expect_gpus.is_some() => {
                check_host(host, self.expect_gpus, report)
            }
            Some(_) => {
                let user = if survey.environment.installation.is_program {
                    "nothing of it"
                } else {
                    "no package here"
                };
                report.skip(
                    Check::Host,
                    format!("{user} uses CUDA; `stackcheck host` checks the driver"),
                );
            }
            None => {}
        }
    }
}

pub fn run(options: &Options) -> Result<Report> {
    let target = (options.no_host || options.target.names_a_machine()).then_some(&options.target);
    options.waiving.around(target, |audience| {
        let inspector = Inspector::new(System::open(options.root.as_deref())?);
        let is_venv =
            |name: &&String| inspector.system.source.exists(Path::new(name).join("pyvenv.cfg"));
        if let (None, Some(venv)) = (&options.path, options.import.iter().flatten().find(is_venv)) {
            return Err(Error::invalid(venv, "an environment; give its path before --import"));
        }
        let survey_options = options.depth.survey_options(&options.matrix)?;
        let machine = target.map(TargetOptions::resolve).transpose()?;
        let stack = InstalledStack::open(&inspector, options.path.as_deref())?;
        let (installed, shell) = (&stack.world, stack.shell());
        let pending = match &options.with[..] {
            [] => None,
            specs => {
                let indexes = machine
                    .as_ref()
                    .map_or(options.indexes.clone(), |it| it.indexes_for_it(&options.indexes));
                Some(PendingInstall::on_top_of(&stack, specs, &indexes)?)
            }
        };
        let world = pending.as_ref().map_or_else(|| installed.clone(), |it| it.made_in(installed));
        options.depth.refuse_unknown_entries(
            std::slice::from_ref(&world),
            &world.installed().installation.prefix,
        )?;
        let job = Job {
            machine: machine.as_ref(),
            expect_gpus: options.target.expect_gpus,
            options: &survey_options,
            audience,
            import: options.import.as_deref(),
            time_limit: options.timeout.map(|seconds| Duration::from_secs(seconds.into())),
        };
        let mut report = check(&world, &job, &shell)?;
        stack.describe(&mut report);
        if let Some(pending) = pending {
            pending.describe_moves(installed.installed(), &mut report);
            pending.describe_broken_requirements(&world.view()?.environment, &mut report);
            pending.describe_gaps(audience, &mut report);
        }
        Ok(report)
    })
}

/// The environment at `path`, or else the active one.
pub fn open(inspector: &Inspector, path: Option<&Path>) -> Result<World> {
    World::new(inspector, Installation::find(&inspector.system, path)?)
}

pub fn check(world: &World, job: &Job, shell: &Shell) -> Result<Report> {
    let report = examine_installed(world, job)?.0;
    Ok(report.finish_for(job.audience, &shell.clone().judged_with(job.words())))
}

/// As [`examine`], for an environment that is meant to have packages.
pub fn examine_installed(world: &World, job: &Job) -> Result<(Report, Survey)> {
    let (mut report, survey) = examine(world, job)?;
    let is_named = !report.entry_modules.is_empty() || job.import.is_some_and(|it| !it.is_empty());
    let is_broken = report.findings.iter().any(|it| it.code == Code::BrokenInterpreter);
    if survey.environment.is_empty() && !is_named && !is_broken {
        report.add(nothing_installed());
    }
    Ok((report, survey))
}

fn nothing_installed() -> Finding {
    Finding::error(Code::NothingChecked, "no package is installed in it, so nothing was checked")
        .fix(Fix::advice("install its packages first, or name the environment that has them"))
}

/// The report before it is finished, and the survey behind it.
pub fn examine(world: &World, job: &Job) -> Result<(Report, Survey)> {
    // Of an image's or a policy's entry points, each environment has its own.
    let mut options = job.options.clone();
    let view = world.view()?;
    options.entry_modules.retain(|module| entry_points::has_module(&view, module));
    let job = &Job { options: &options, ..*job };
    let survey = job.survey(world)?;
    let mut report = Report::new("env", paths::text(&survey.environment.installation.prefix));
    report.entry_modules.extend(options.entry_modules.iter().cloned());
    job.describe_machine(&survey, !survey.cuda_users.is_empty(), &mut report);
    overview::environment(&survey, &mut report);
    let mut judgement = job.judge(world, &survey)?;
    if let Some(named) = job.import {
        let assumes_driver = report.skipped.iter().any(|skipped| skipped.check == Check::Host);
        let run = ImportRun {
            outcome: run_import(&survey, named, job)?,
            is_named: !named.is_empty() || !job.options.entry_modules.is_empty(),
            assumes_driver,
        };
        checks::environment::judge_import(&survey, &run, &mut judgement);
        overview::import(&run.outcome.answers, &mut report);
    } else {
        judgement.omissions.push(Omission::ImportNotAsked);
    }
    report.add_judgement(&judgement, &survey, job.audience);
    Ok((report, survey))
}

fn check_host(host: &Host, expect_gpus: Option<usize>, report: &mut Report) {
    checks::machine::check(host, Purpose::Process, expect_gpus, report);
    for finding in report.findings.iter_mut().filter(|finding| finding.code == Code::NoDriver) {
        let advice = "on a machine that has no GPU, pass --no-host to check the files alone, \
                      or name the real one with --gpu and --driver, or --target";
        finding.fixes.push(Fix::advice(advice));
    }
}

fn run_import(survey: &Survey, named: &[String], job: &Job) -> Result<Finished<Event>> {
    let installation = &survey.environment.installation;
    let interpreter =
        installation.interpreter.as_ref().filter(|interpreter| interpreter.executable.is_some());
    let interpreter = interpreter.ok_or_else(|| {
        Error::invalid(&installation.prefix, "--import needs an interpreter, and none was found")
    })?;
    let modules = match (named, &job.options.entry_modules[..]) {
        ([], []) => import::default_modules(survey),
        ([], entries) => entries.to_vec(),
        (named, _) => named.to_vec(),
    };
    Ok(probe::ask(&interpreter.path, &modules, job.machine.is_none(), job.time_limit))
}

pub fn module_name(text: &str) -> Result<String, String> {
    let is_name =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_');
    match text.trim().split('.').all(is_name) {
        true => Ok(text.trim().to_owned()),
        false => Err("not a module's name; give the environment's path before --import".into()),
    }
}
