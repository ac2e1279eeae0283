//! From the options to the report on an image.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;
use serde::Serialize;
use serde_json::json;

use super::contents::Contents;
use crate::checks::image::{baked_driver, capabilities, requirement, start};
use crate::checks::{self, Check, Layer, Omission};
use crate::cli::commands::env::{self, Job};
use crate::cli::commands::pending::DEFAULT_TIMEOUT;
use crate::cli::commands::program;
use crate::cli::commands::target::{DescribedMachine, TargetOptions};
use crate::cli::commands::waiving::Waiving;
use crate::error::{Error, Result};
use crate::fix::shell::Shell;
use crate::native::facts::read_all_facts;
use crate::packaging::summaries::{Cache, Shelf};
use crate::plan;
use crate::python::inspect::Inspector;
use crate::report::{Audience, Report, wording};
use crate::source::image::{Image, Keeping, Reading, Runtime, Selection};
use crate::source::{Location, paths};
use crate::stack::survey::SurveyOptions;
use crate::stack::survey::image::ImageSurvey;
use crate::stack::survey::start::{Start, follow};
use crate::stack::world::World;
use crate::text::{count, some};

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// docker://REFERENCE, a `docker save` or OCI archive, an OCI layout folder, a SIF, a squashfs, or `-` for standard input
    pub file: PathBuf,
    /// An environment inside the image [default: every one that is found]
    #[arg(long, value_name = "PATH")]
    pub env: Vec<PathBuf>,
    /// A program inside the image, or a folder of them [default: those that are found to use CUDA]
    #[arg(long, value_name = "PATH")]
    pub program: Vec<PathBuf>,
    /// Open no network connection
    #[arg(long)]
    pub offline: bool,
    /// How long a download may stall before it is tried again [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout: Option<u32>,
    #[command(flatten)]
    pub selection: Selection,
    /// Accepted as by `env`. An image is never judged against this machine
    #[arg(long, hide = true)]
    pub no_host: bool,
    /// A further index of torch builds, made by `stackcheck index`
    #[arg(long, value_name = "FILE")]
    pub matrix: Vec<PathBuf>,
    #[command(flatten)]
    pub depth: env::Depth,
    #[command(flatten)]
    pub target: TargetOptions,
    #[command(flatten)]
    pub waiving: Waiving,
}

/// An image that has been read, and can be judged against any number of machines.
#[derive(Debug)]
pub struct UnpackedImage {
    path: PathBuf,
    image: Image,
    survey: ImageSurvey,
    start: Start,
    contents: Contents,
}

/// Which part of the image a finding is about.
#[derive(Serialize)]
#[serde(untagged)]
enum Evidence<'a> {
    Environment { environment: &'a str },
    Program { program: &'a str },
}

pub fn run(options: &Options) -> Result<Report> {
    options.waiving.around(Some(&options.target), |audience| {
        let survey_options = options.depth.survey_options(&options.matrix)?;
        let machine = options.target.resolve()?;
        let timeout =
            options.timeout.map_or(DEFAULT_TIMEOUT, |seconds| Duration::from_secs(seconds.into()));
        let image =
            Image::open(&options.file, &options.selection, &reading(options.offline, timeout))?;
        let image = UnpackedImage::new(&options.file, image, &options.env, &options.program)?;
        options.depth.refuse_unknown_entries(&image.contents.environments, &options.file)?;
        image.check(&machine, &survey_options, audience)
    })
}

/// With no home there is no cache, and each layer is read anew.
pub fn reading(is_offline: bool, timeout: Duration) -> Reading {
    let cache = Cache::locate().ok().map(|cache| cache.folder(Shelf::Layers));
    Reading {
        keeping: Keeping { read_facts: read_all_facts, cache },
        timeout: (!is_offline).then_some(timeout),
    }
}

impl UnpackedImage {
    /// If no environment and no program is named, all are looked for.
    pub fn new(
        path: &Path,
        image: Image,
        environments: &[PathBuf],
        programs: &[PathBuf],
    ) -> Result<Self> {
        let start = follow(&image);
        let contents = match (environments, programs) {
            ([], []) => Contents::find(&image, &start),
            _ => Contents::named(&image, environments, programs),
        };
        let contents =
            contents.map_err(|cause| Error::invalid(path, format!("in the image, {cause}")))?;
        let survey = ImageSurvey::take(&Inspector::new(image.system.clone()));
        Ok(Self { path: path.to_owned(), image, survey, start, contents })
    }

    pub fn check(
        &self,
        machine: &DescribedMachine,
        options: &SurveyOptions,
        audience: &Audience,
    ) -> Result<Report> {
        // The GPUs are counted once, for the image.
        let uncounted = DescribedMachine { expect_gpus: None, ..machine.clone() };
        let job = Job::against(&uncounted, options, audience);
        let (Contents { environments, programs, .. }, mut needed) =
            (&self.contents, BTreeSet::new());
        let parts: Vec<_> = environments
            .iter()
            .chain(programs)
            .map(|world| self.check_part(world, &job, &mut needed))
            .try_collect()?;

        let mut report = self.check_itself(machine, &needed, audience);
        let facts = |parts: &[Report]| {
            parts.iter().map(|it| json!({ "path": it.subject, "facts": it.facts })).collect_vec()
        };
        report.fact("environments", facts(&parts[..environments.len()]));
        report.fact("programs", facts(&parts[environments.len()..]));
        if parts.is_empty() {
            report.layer(Layer::Packages, "no Python packages");
            report.omit(&Omission::NoEnvironment, audience);
        }
        parts.into_iter().for_each(|part| report.absorb(part));
        report.skip(Check::Import, "no code in an image is run");
        Ok(report)
    }

    /// `needed` are the driver's libraries that its parts ask for.
    fn check_itself(
        &self,
        machine: &DescribedMachine,
        needed: &BTreeSet<String>,
        audience: &Audience,
    ) -> Report {
        let (Image { system, tags, platform, layers, unverified, unfollowed, .. }, survey) =
            (&self.image, &self.survey);
        let mut report = Report::new("image", paths::text(&self.path));
        report.anchor = Some(Location { path: report.subject.clone(), line: None });
        let title = tags.iter().take(1).chain([platform]).join(", ");
        report.layer(Layer::Container, format!("{title}, {}", count(*layers, "layer")));
        report.fact("image", json!({ "tags": tags, "platform": platform, "layers": layers }));
        machine.describe(&mut report);
        if *unverified > 0 {
            report.skip(
                Check::Digests,
                format!("the image records none for {}", count(*unverified, "layer")),
            );
        }
        if !unfollowed.is_empty() {
            let lines = count(unfollowed.len(), "line");
            let names = some(
                unfollowed
                    .iter()
                    .filter_map(|line| line.split_once('=')?.0.rsplit(' ').next())
                    .unique(),
                3,
            );
            let example = if names.is_empty() { names } else { format!(", such as for {names}") };
            report.skip(
                Check::Variables,
                format!("it takes a shell to follow {lines} of its %environment{example}"),
            );
        }

        self.describe_start(&mut report);
        // Apptainer's --nv mounts every library, and evaluates no requirement.
        if self.image.runtime != Runtime::Apptainer {
            report.findings.extend(capabilities::check(&survey.variables, needed));
            for outcome in requirement::check(&survey.variables, &machine.target) {
                match outcome {
                    Ok(unmet) => report.add(
                        wording::image::unmet_condition(&unmet)
                            .fixes(plan::image::unmet_condition(&unmet)),
                    ),
                    Err(omission) => report.omit(&omission, audience),
                }
            }
        }
        for baked in baked_driver::check(survey, &machine.target) {
            report.add(
                wording::image::baked_driver(&baked)
                    .fix(plan::image::baked_driver(&baked, &survey.search_lists)),
            );
        }
        report.finish_for(audience, &for_build(Shell::on(system)))
    }

    /// Whether the container would start, as far as its command could be followed.
    fn describe_start(&self, report: &mut Report) {
        let (Start { blocked, gaps, .. }, contents) = (&self.start, &self.contents);
        report
            .findings
            .extend(blocked.iter().map(|it| start::cannot_start(it, &self.image.user.0)));
        if !gaps.is_empty() {
            const SHOWN: usize = 5;
            let rest = (gaps.len() > SHOWN).then(|| format!("and {} more", gaps.len() - SHOWN));
            report.skip(Check::Command, gaps.iter().take(SHOWN).chain(&rest).join("; "));
        }
        report.findings.extend(contents.faults.clone());
        program::describe_unusable(&contents.unusable, report);
        contents.skipped.iter().for_each(|(check, reason)| report.skip(*check, reason));
        report.findings.extend(contents.is_empty().then(start::nothing_checked));
    }

    /// The report on one environment or program, whose findings say which they are about.
    fn check_part(
        &self,
        world: &World,
        job: &Job,
        needed: &mut BTreeSet<String>,
    ) -> Result<Report> {
        let is_program = world.installed().installation.is_program;
        let (part, survey) =
            if is_program { program::examine(world, job)? } else { env::examine(world, job)? };
        needed.extend(capabilities::needed_by(&survey));
        let mut part = part.finish_for(
            job.audience,
            &for_build(Shell::for_environment(world.base(), world.installed())),
        );
        part.skipped.retain(|skipped| skipped.check != Check::Import);

        let path = &part.subject;
        if let Some(found) =
            part.layers.get_mut(if is_program { &Layer::Libraries } else { &Layer::Packages })
        {
            *found = format!("{path}: {found}");
        }
        let shown =
            (self.contents.environments.len() + self.contents.programs.len() > 1).then_some(path);
        let attribute = |finding: checks::Finding| match is_program {
            true => finding
                .details("program", shown.cloned())
                .evidence(Evidence::Program { program: path }),
            false => finding
                .details("env", shown.cloned())
                .evidence(Evidence::Environment { environment: path }),
        };
        part.findings = std::mem::take(&mut part.findings).into_iter().map(attribute).collect();
        Ok(part)
    }
}

fn for_build(mut shell: Shell) -> Shell {
    shell.in_image = true;
    shell
}
