//! Checks an image as a whole, and each environment and program in it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;
use serde_json::json;

use super::contents::Contents;
use crate::checks::image::{ImageSubject, cannot_start};
use crate::checks::input::{nothing_checked, unusable_program};
use crate::checks::{self, Check, Findings, Layer, Setting, Skipped};
use crate::cli::commands::args::{DEFAULT_STALL_TIMEOUT, HashArgs, SurveyArgs, seconds};
use crate::cli::commands::checker::Checker;
use crate::cli::commands::target::{DescribedMachine, TargetOptions};
use crate::cli::commands::waivers::WaiverArgs;
use crate::error::{Error, Result};
use crate::fix::shell::Shell;
use crate::native::facts::read_all_facts;
use crate::packaging::summaries::{Cache, CacheBucket};
use crate::python::inspect::Inspector;
use crate::report::{Report, ReportOptions, Reporter, StackOrigin};
use crate::source::image::{Image, ImageRuntime, ImageSelection, PackOptions, ReadOptions};
use crate::source::{Location, paths};
use crate::stack::survey::SurveyOptions;
use crate::stack::survey::image::ImageSurvey;
use crate::stack::survey::image_command::{CommandAnalysis, simulate};
use crate::stack::world::World;
use crate::text::{count, list_first};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The image: docker://REFERENCE, a `docker save` or OCI archive, an OCI layout folder, a SIF,
    /// a squashfs, or `-` for standard input
    pub file: PathBuf,
    /// An environment inside the image [default: every one that is found]
    #[arg(long, value_name = "PATH")]
    pub env: Vec<PathBuf>,
    /// A program inside the image, or a folder of them [default: all that use CUDA]
    #[arg(long, value_name = "PATH")]
    pub program: Vec<PathBuf>,
    /// Open no network connection
    #[arg(long)]
    pub offline: bool,
    /// How long a download may stall before it is retried [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = seconds())]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub selection: ImageSelection,
    /// Has no effect, since an image is never checked against this machine
    #[arg(long, hide = true)]
    pub no_host: bool,
    #[command(flatten)]
    pub survey: SurveyArgs,
    #[command(flatten)]
    pub hashes: HashArgs,
    #[command(flatten)]
    pub target: TargetOptions,
    #[command(flatten)]
    pub waivers: WaiverArgs,
}

/// An image that has been read, and can be checked against any number of machines.
#[derive(Debug)]
pub struct UnpackedImage {
    path: PathBuf,
    image: Image,
    survey: ImageSurvey,
    command: CommandAnalysis,
    contents: Contents,
}

pub fn run(options: &Options) -> Result<Report> {
    options.waivers.apply(Some(&options.target), |audience| {
        let survey_options = options.survey.to_options(&options.hashes)?;
        let machine = options.target.resolve()?;
        let image =
            open_image(&options.file, &options.selection, options.offline, options.timeout)?;
        let image = UnpackedImage::new(&options.file, image, &options.env, &options.program)?;
        options.survey.validate_entries(&image.contents.environments, &options.file)?;
        image.check(&machine, &survey_options, audience)
    })
}

/// Reads an image. Without a home folder there is no cache, and each layer is read again.
pub fn open_image(
    path: &Path,
    selection: &ImageSelection,
    is_offline: bool,
    timeout: Option<Duration>,
) -> Result<Image> {
    let cache = Cache::locate().ok().map(|cache| cache.folder(CacheBucket::Layers));
    let packs = PackOptions { read_facts: read_all_facts, cache };
    let timeout = (!is_offline).then_some(timeout.unwrap_or(DEFAULT_STALL_TIMEOUT));
    Image::open(path, selection, &ReadOptions { packs, timeout })
}

impl UnpackedImage {
    /// Finds the given `environments` and `programs`, or searches the image if both are empty.
    pub fn new(
        path: &Path,
        image: Image,
        environments: &[PathBuf],
        programs: &[PathBuf],
    ) -> Result<Self> {
        let command = simulate(&image);
        let contents = match (environments, programs) {
            ([], []) => Contents::find(&image, &command),
            _ => Contents::from_paths(&image, environments, programs),
        };
        let contents =
            contents.map_err(|cause| Error::invalid(path, format!("in the image, {cause}")))?;
        let survey = ImageSurvey::collect(&Inspector::new(image.system.clone()));
        Ok(Self { path: path.to_owned(), image, survey, command, contents })
    }

    pub fn check(
        &self,
        machine: &DescribedMachine,
        options: &SurveyOptions,
        audience: &ReportOptions,
    ) -> Result<Report> {
        // The GPUs are counted once, for the image.
        let uncounted = DescribedMachine { expect_gpus: None, ..machine.clone() };
        let checker = Checker::against(&uncounted, options, audience);
        let Contents { environments, programs, .. } = &self.contents;
        let mut needed = BTreeSet::new();
        let check_part = |world| self.check_part(world, &checker, &mut needed);
        let parts: Vec<_> = environments.iter().chain(programs).map(check_part).try_collect()?;

        let mut report = self.check_container(machine, &needed, audience);
        let facts = |parts: &[Report]| {
            parts.iter().map(|it| json!({ "path": it.subject, "facts": it.facts })).collect_vec()
        };
        report.add_fact("environments", facts(&parts[..environments.len()]));
        report.add_fact("programs", facts(&parts[environments.len()..]));
        parts.into_iter().for_each(|part| report.merge(part));
        report.skip(Check::Import, "no code in an image is run");
        Ok(report)
    }

    /// Checks the image's settings and command. `needed` are the driver libraries that it uses.
    fn check_container(
        &self,
        machine: &DescribedMachine,
        needed: &BTreeSet<String>,
        audience: &ReportOptions,
    ) -> Report {
        let Image { tags, platform, layer_count, unverified_layers, .. } = &self.image;
        let mut report = Report::new("image", paths::text(&self.path));
        report.subject_location = Some(Location { path: report.subject.clone(), line: None });
        let title = tags.iter().take(1).chain([platform]).join(", ");
        report.set_layer(Layer::Container, format!("{title}, {}", count(*layer_count, "layer")));
        report.add_fact(
            "image",
            json!({ "tags": tags, "platform": platform, "layers": layer_count }),
        );
        let mut findings = machine.check(&mut report);
        if *unverified_layers > 0 {
            let reason =
                format!("the image records none for {}", count(*unverified_layers, "layer"));
            findings.skip(Check::Digests, reason);
        }
        let lines = &self.image.unanalysed_lines;
        if !lines.is_empty() {
            let names = lines.iter().filter_map(|line| line.split_once('=')?.0.rsplit(' ').next());
            let (names, lines) = (list_first(names.unique(), 3), count(lines.len(), "line"));
            let example = if names.is_empty() { names } else { format!(", such as for {names}") };
            let reason = format!("it takes a shell to follow {lines} of its %environment{example}");
            findings.skip(Check::Variables, reason);
        }

        findings.add(self.check_start());
        findings.add(checks::image::check(&ImageSubject {
            survey: &self.survey,
            target: &machine.target,
            driver_libraries: needed,
            uses_nvidia_hook: self.image.runtime != ImageRuntime::Apptainer,
        }));
        if self.contents.environments.is_empty() && self.contents.programs.is_empty() {
            report.set_layer(Layer::Packages, "no Python packages");
            let reason = "no Python environment with packages was found; name one with";
            for check in [Check::Symbols, Check::Requirements, Check::GpuCode] {
                findings.add(Skipped::new(check, reason).naming(Setting::ENVIRONMENT));
            }
        }
        let shell = for_dockerfile(Shell::for_system(&self.image.system));
        report.add(findings, Reporter::new(&shell).options(audience));
        report
    }

    /// Checks that the container would start, as far as its command could be simulated.
    fn check_start(&self) -> Findings {
        const MAX_SHOWN: usize = 5;
        let (CommandAnalysis { failures, gaps, .. }, contents) = (&self.command, &self.contents);
        let failures =
            failures.iter().map(|it| cannot_start::failed_command(it, &self.image.user.0));
        let mut findings = Findings::of(failures.collect_vec());
        if !gaps.is_empty() {
            let rest =
                (gaps.len() > MAX_SHOWN).then(|| format!("and {} more", gaps.len() - MAX_SHOWN));
            findings.skip(Check::Command, gaps.iter().take(MAX_SHOWN).chain(&rest).join("; "));
        }
        findings.add(contents.faults.clone());
        findings.add(unusable_program::check(&contents.unusable));
        contents.skipped.iter().for_each(|(check, reason)| findings.skip(*check, reason));
        findings.add(contents.is_empty().then(nothing_checked::image));
        findings
    }

    /// Checks one environment or program, and adds the driver libraries that it uses to `needed`.
    fn check_part(
        &self,
        world: &World,
        checker: &Checker,
        needed: &mut BTreeSet<String>,
    ) -> Result<Report> {
        let installation = &world.installed().installation;
        let path = paths::text(installation.program().unwrap_or(&installation.prefix));
        let mut part = Report::new("image", &path);
        let ((findings, survey), layer) = match installation.is_program {
            true => (checker.check_program(world, &mut part)?, Layer::Libraries),
            false => (checker.check_python(world, &mut part)?, Layer::Packages),
        };
        part.layers.entry(layer).and_modify(|found| *found = format!("{path}: {found}"));
        needed.extend(checks::image::driver_libraries_used(&survey));

        let shell = for_dockerfile(Shell::for_environment(world.base(), world.installed()));
        let has_other_stacks = self.contents.environments.len() + self.contents.programs.len() > 1;
        let origin = StackOrigin::Image { has_other_stacks };
        part.add(findings, checker.reporter(&shell).stack(world, &survey, origin));
        Ok(part)
    }
}

fn for_dockerfile(mut shell: Shell) -> Shell {
    shell.in_image = true;
    shell
}
