//! `stackcheck program`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;

use super::env::Job;
use super::target::{DescribedMachine, TargetOptions};
use super::waiving::Waiving;
use crate::checks::{Check, Code, Finding, Fix, Layer};
use crate::error::Result;
use crate::fix::shell::Shell;
use crate::native::program::{self, Flaw, Found, Unusable};
use crate::python::Installation;
use crate::python::inspect::Inspector;
use crate::report::{Report, overview};
use crate::source::{System, paths};
use crate::stack::survey::{Survey, SurveyOptions};
use crate::stack::world::World;
use crate::text::{count, some};

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// An executable, a name on PATH, or a folder of executables
    pub file: PathBuf,
    /// Check files alone. The driver's libraries count as present
    #[arg(long)]
    pub no_host: bool,
    /// Read everything from under this folder, and run no probe
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// The time limit for each probe of the driver [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout: Option<u32>,
    #[command(flatten)]
    pub target: TargetOptions,
    #[command(flatten)]
    pub waiving: Waiving,
}

/// The programs that one path stands for, which can be judged against any number of machines.
#[derive(Debug)]
pub struct Programs {
    path: PathBuf,
    pub worlds: Vec<World>,
    pub unusable: Vec<Unusable>,
    is_script: bool,
}

pub fn run(options: &Options) -> Result<Report> {
    let target = (options.no_host || options.target.names_a_machine()).then_some(&options.target);
    options.waiving.around(target, |audience| {
        let machine = target.map(TargetOptions::resolve).transpose()?;
        let inspector = Inspector::new(System::open(options.root.as_deref())?);
        Programs::open(&inspector, &options.file)?.check(&Job {
            machine: machine.as_ref(),
            expect_gpus: options.target.expect_gpus,
            options: &SurveyOptions::default(),
            audience,
            import: None,
            time_limit: options.timeout.map(|seconds| Duration::from_secs(seconds.into())),
        })
    })
}

pub fn world_of(inspector: &Inspector, executable: PathBuf) -> Result<World> {
    let prefix = program::prefix_of(inspector, &executable);
    World::new(inspector, Installation::of_program(executable, prefix))
}

/// The report on one program before it is finished, and the survey behind it.
pub fn examine(world: &World, job: &Job) -> Result<(Report, Survey)> {
    let survey = job.survey(world)?;
    let mut report = Report::new("program", name_of(world));
    job.describe_machine(&survey, survey.uses_cuda, &mut report);
    overview::environment(&survey, &mut report);
    report.add_judgement(&crate::checks::environment::judge(&survey), &survey, job.audience);
    Ok((report, survey))
}

pub fn describe_unusable(files: &[Unusable], report: &mut Report) {
    for Unusable { path, flaw } in files {
        let file = path.display();
        match flaw {
            Flaw::Damaged(damage) => report.add(
                Finding::error(Code::UnusableLibrary, format!("{file} cannot be run: {damage}"))
                    .package(&*crate::python::inspect::normalise(&paths::file_name(path)))
                    .at(path, None)
                    .fix(Fix::advice("install or copy it again")),
            ),
            Flaw::Unread(why) => {
                report.skip(Check::Files, format!("could not read {file} ({why})"))
            }
        }
    }
}

impl Programs {
    pub fn open(inspector: &Inspector, path: &Path) -> Result<Self> {
        let found = program::find(inspector, path)?;
        let is_script = matches!(found, Found::BehindScript(_));
        let (path, executables, unusable) = match found {
            Found::One(executable) => (executable.clone(), vec![executable], Vec::new()),
            Found::InFolder(all, unusable) => (inspector.system.locate(path), all, unusable),
            Found::BehindScript(all) => (inspector.system.locate(path), all, Vec::new()),
        };
        let worlds = executables.into_iter().map(|it| world_of(inspector, it)).try_collect()?;
        Ok(Self { path, worlds, unusable, is_script })
    }

    pub fn check(&self, job: &Job) -> Result<Report> {
        let shell = Shell::for_environment(self.worlds[0].base(), self.worlds[0].installed());
        let finished = |world, job: &Job| {
            examine(world, job)
                .map(|(report, survey)| (report.finish_for(job.audience, &shell), survey))
        };
        let mut whole = match &self.worlds[..] {
            [only] => finished(only, job)?.0,
            _ => {
                let (mut reports, mut probed) = (Vec::new(), None);
                for world in &self.worlds {
                    // The driver is probed for the first that uses CUDA, and the files of the rest are judged by that.
                    let (report, survey) =
                        finished(world, &Job { machine: job.machine.or(probed.as_ref()), ..*job })?;
                    if survey.uses_cuda && survey.host.is_some() {
                        probed = Some(DescribedMachine {
                            target: survey.target.clone(),
                            ..DescribedMachine::default()
                        });
                    }
                    reports.push((report, survey.uses_cuda));
                }
                merge(reports)
            }
        };
        let mut of_files = Report::new("program", "");
        describe_unusable(&self.unusable, &mut of_files);
        whole.absorb(of_files.finish_for(job.audience, &shell));
        if self.is_script {
            let names = some(self.worlds.iter().map(name_of), 3);
            whole.skip(
                Check::Files,
                format!(
                    "it is a script, which was not read; the programs of its name were: {names}"
                ),
            );
        }
        whole.fact("programs", self.worlds.iter().map(name_of).collect_vec());
        Ok(Report { subject: paths::text(&self.path), ..whole })
    }
}

/// Takes each report with whether its program uses CUDA. A fault that several share is one finding.
fn merge(reports: Vec<(Report, bool)>) -> Report {
    let with_cuda = reports.iter().filter(|(_, uses_cuda)| *uses_cuda).count();
    let first = reports.iter().find_or_first(|(_, uses_cuda)| *uses_cuda).map(|(report, _)| report);
    let mut whole = Report::new("program", "");
    whole.layers.extend(
        first.iter().flat_map(|it| it.layers.clone()).filter(|(layer, _)| *layer < Layer::Packages),
    );
    whole.layer(
        Layer::Libraries,
        format!("of {}, {with_cuda} with CUDA", count(reports.len(), "program")),
    );
    if first.is_some_and(|it| it.layers.contains_key(&Layer::GpuCode)) {
        whole.layer(Layer::GpuCode, format!("of {}", count(with_cuda, "program")));
    }
    let speaks_of_machine = first.map(|it| it.subject.clone());

    let mut findings: Vec<(String, Finding, Vec<String>)> = Vec::new();
    for (report, _) in reports {
        let is_first = speaks_of_machine.as_ref() == Some(&report.subject);
        report
            .skipped
            .into_iter()
            .filter(|it| is_first || it.check != Check::Host)
            .for_each(|it| whole.add_skipped(it));
        let name = crate::python::inspect::normalise(&paths::file_name(report.subject.as_ref()));
        for finding in report.findings {
            let words = finding
                .message
                .split(' ')
                .filter(|word| word.trim_end_matches([',', ':']) != name)
                .join(" ");
            let key = format!(
                "{} {} {} {words}",
                finding.code,
                finding.severity,
                finding.waiver.is_some()
            );
            match findings.iter_mut().find(|(known, ..)| *known == key) {
                Some((_, first, others)) => {
                    first.packages.extend(finding.packages);
                    others.push(name.clone());
                }
                None => findings.push((key, finding, Vec::new())),
            }
        }
    }
    let with_others = |(_, finding, others): (String, Finding, Vec<String>)| {
        finding.details("also in", (!others.is_empty()).then(|| some(others.iter().unique(), 5)))
    };
    whole.findings = findings.into_iter().map(with_others).collect();
    whole.sort();
    whole
}

fn name_of(world: &World) -> String {
    world.installed().installation.program().map(paths::text).unwrap_or_default()
}
