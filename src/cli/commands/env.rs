//! `stackcheck env`: checks an installed Python environment.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;

use super::args::{HashArgs, SurveyArgs, parse_module_name, seconds};
use super::checker::Checker;
use super::installed::InstalledStack;
use super::pending::PendingInstall;
use super::target::TargetOptions;
use super::waivers::WaiverArgs;
use crate::error::{Error, Result};
use crate::packaging::IndexArgs;
use crate::python::PythonInstall;
use crate::python::inspect::Inspector;
use crate::report::Report;
use crate::source::System;
use crate::stack::world::World;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// A venv, conda prefix, interpreter or site-packages [default: the active one, else python3]
    pub path: Option<PathBuf>,
    /// Check files alone, and assume that the driver's libraries are present
    #[arg(long)]
    pub no_host: bool,
    /// Read everything from under this folder, and run no probe
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Confirm by importing these modules [default: the entry points and, if none is named, what
    /// links to torch]. This runs their code
    #[arg(long, value_name = "MODULES", num_args = 0.., value_delimiter = ',', value_parser = parse_module_name, conflicts_with = "root")]
    pub import: Option<Vec<String>>,
    /// The timeout for the import and for each probe [default: 120 and 60]
    #[arg(long, value_name = "SECONDS", value_parser = seconds())]
    pub timeout: Option<Duration>,
    /// Check as if this requirement, such as torch==2.10.0, were installed. Nothing is changed
    #[arg(long, value_name = "SPEC", conflicts_with = "import", value_parser = NonEmptyStringValueParser::new())]
    pub with: Vec<String>,
    #[command(flatten)]
    pub survey: SurveyArgs,
    #[command(flatten)]
    pub hashes: HashArgs,
    #[command(flatten)]
    pub target: TargetOptions,
    #[command(flatten)]
    pub waivers: WaiverArgs,
    #[command(flatten)]
    pub indexes: IndexArgs,
}

pub fn run(options: &Options) -> Result<Report> {
    let target = options.target.unless_local(options.no_host);
    options.waivers.apply(target, |audience| {
        let inspector = Inspector::new(System::open(options.root.as_deref())?);
        let is_venv =
            |it: &&String| inspector.system.source.exists(Path::new(it).join("pyvenv.cfg"));
        if let (None, Some(venv)) = (&options.path, options.import.iter().flatten().find(is_venv)) {
            return Err(Error::invalid(venv, "an environment; give its path before --import"));
        }
        let survey_options = options.survey.to_options(&options.hashes)?;
        let machine = options.target.resolve()?;
        let stack = InstalledStack::open(&inspector, options.path.as_deref())?;
        let (installed, shell) = (&stack.world, stack.shell());
        let indexes = machine.index_args(&options.indexes);
        let pending = match &options.with[..] {
            [] => None,
            specs => Some(PendingInstall::on_top_of(&stack, specs, &indexes)?),
        };
        let world = pending.as_ref().map_or_else(|| installed.clone(), |it| it.apply_to(installed));
        let prefix = &world.installed().installation.prefix;
        options.survey.validate_entries(std::slice::from_ref(&world), prefix)?;
        let checker = Checker {
            import: options.import.as_deref(),
            timeout: options.timeout,
            ..Checker::against(&machine, &survey_options, audience).probe_host_if(target.is_none())
        };
        let mut report = checker.check_environment("env", &world, &shell, pending.as_ref())?.0;
        stack.describe(&mut report);
        if let Some(pending) = pending {
            pending.describe_changes(installed.installed(), &mut report);
            pending.describe_broken_requirements(&world.view()?.environment, &mut report);
        }
        Ok(report)
    })
}

/// Opens the environment at `path`, or else the active environment.
pub fn open(inspector: &Inspector, path: Option<&Path>) -> Result<World> {
    World::new(inspector, PythonInstall::find(&inspector.system, path)?)
}
