//! `stackcheck program`: checks executables and their plug-ins without running them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;

use super::args::seconds;
use super::checker::Checker;
use super::target::{DescribedMachine, TargetOptions};
use super::waivers::WaiverArgs;
use crate::checks::Check;
use crate::checks::input::unusable_program;
use crate::error::Result;
use crate::fix::shell::Shell;
use crate::native::program::{self, FoundPrograms, UnusableProgram};
use crate::python::PythonInstall;
use crate::python::inspect::Inspector;
use crate::report::{Report, StackOrigin};
use crate::source::{System, paths};
use crate::stack::survey::SurveyOptions;
use crate::stack::world::World;
use crate::text::list_first;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// An executable, a name on PATH, or a folder of executables
    pub file: PathBuf,
    /// Check files alone, and assume that the driver's libraries are present
    #[arg(long)]
    pub no_host: bool,
    /// Read everything from under this folder, and run no probe
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// The timeout for each probe of the driver [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = seconds())]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub target: TargetOptions,
    #[command(flatten)]
    pub waivers: WaiverArgs,
}

/// The programs found at one path, which can be checked against any number of machines.
#[derive(Debug)]
pub struct Programs {
    path: PathBuf,
    pub worlds: Vec<World>,
    pub unusable: Vec<UnusableProgram>,
    is_script: bool,
}

pub fn run(options: &Options) -> Result<Report> {
    let target = options.target.unless_local(options.no_host);
    options.waivers.apply(target, |audience| {
        let (machine, survey_options) = (options.target.resolve()?, SurveyOptions::default());
        let inspector = Inspector::new(System::open(options.root.as_deref())?);
        Programs::open(&inspector, &options.file)?.check(&Checker {
            timeout: options.timeout,
            ..Checker::against(&machine, &survey_options, audience).probe_host_if(target.is_none())
        })
    })
}

pub fn open_world(inspector: &Inspector, executable: PathBuf) -> Result<World> {
    let prefix = program::install_prefix(inspector, &executable);
    World::new(inspector, PythonInstall::from_program(executable, prefix))
}

impl Programs {
    pub fn open(inspector: &Inspector, path: &Path) -> Result<Self> {
        let found = program::find(inspector, path)?;
        let is_script = matches!(found, FoundPrograms::BehindScript(_));
        let locate = || inspector.system.locate(path);
        let (path, executables, unusable) = match found {
            FoundPrograms::One(executable) => (executable.clone(), vec![executable], Vec::new()),
            FoundPrograms::InFolder(all, unusable) => (locate(), all, unusable),
            FoundPrograms::BehindScript(all) => (locate(), all, Vec::new()),
        };
        let worlds = executables.into_iter().map(|it| open_world(inspector, it)).try_collect()?;
        Ok(Self { path, worlds, unusable, is_script })
    }

    pub fn check(&self, checker: &Checker) -> Result<Report> {
        let shell = Shell::for_environment(self.worlds[0].base(), self.worlds[0].installed());
        let (mut parts, mut probed) = (Vec::new(), None);
        for world in &self.worlds {
            // The driver is probed once, for the first program that uses CUDA.
            let checker = Checker { machine: checker.machine.or(probed.as_ref()), ..*checker };
            let mut part = Report::new("program", program_path(world));
            let (findings, survey) = checker.check_program(world, &mut part)?;
            part.add(
                findings,
                checker.reporter(&shell).stack(world, &survey, StackOrigin::Installed),
            );
            if survey.uses_cuda && survey.host.is_some() {
                probed =
                    Some(DescribedMachine { target: survey.target, ..DescribedMachine::default() });
            }
            parts.push((part, survey.uses_cuda));
        }

        let mut report = Report::new("program", paths::text(&self.path));
        match parts.into_iter().exactly_one() {
            Ok((mut only, _)) => {
                report.facts.append(&mut only.facts);
                report.merge(only);
            }
            Err(parts) => report.add_programs(parts.collect()),
        }
        report.add(unusable_program::check(&self.unusable), checker.reporter(&shell));
        let names = self.worlds.iter().map(program_path).collect_vec();
        if self.is_script {
            let reason = "it is a script, which was not read; the programs of its name were";
            report.skip(Check::Files, format!("{reason}: {}", list_first(&names, 3)));
        }
        report.add_fact("programs", names);
        Ok(report)
    }
}

fn program_path(world: &World) -> String {
    world.installed().installation.program().map(paths::text).unwrap_or_default()
}
