//! `stackcheck lock`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::env::{self, Job};
use super::pending::{DEFAULT_TIMEOUT, PendingInstall};
use super::scope;
use super::target::TargetOptions;
use super::waiving::Waiving;
use crate::checks::{Check, Finding, Skipped};
use crate::error::{AtPath, Error, Result};
use crate::fix::shell::Shell;
use crate::native::loader::Platform;
use crate::packaging::summaries::Network;
use crate::packaging::uv::Failure;
use crate::packaging::{
    self, Choice, Indexes, InstallTarget, LockFile, LockKind, PlatformName, PythonName, Resolved,
    Resolver, Revision, Selection, Sources,
};
use crate::python::{Environment, Installation, every_installation};
use crate::report::{Report, Scope, base_needs};
use crate::source::image::{self, Image};
use crate::source::{Location, Source, System, paths};
use crate::stack::survey::Survey;
use crate::stack::world::World;
use crate::text::{flagged, list, some};

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// A pylock.toml, uv.lock, requirements.txt or pyproject.toml, or a folder with one
    #[arg(default_value = ".")]
    pub file: PathBuf,
    #[command(flatten)]
    pub install: InstallOptions,
    /// Accepted as by `env`. A lock is never judged against this machine's driver
    #[arg(long, hide = true)]
    pub no_host: bool,
    /// A further index of torch builds, made by `stackcheck index`
    #[arg(long, value_name = "FILE")]
    pub matrix: Vec<PathBuf>,
    /// A module that you will import. A fault that no entry point reaches is a warning at most [default: the project's dependencies, else the packages that nothing requires]
    #[arg(long, value_name = "MODULE", value_delimiter = ',', value_parser = env::module_name)]
    pub entry: Vec<String>,
    #[command(flatten)]
    pub target: TargetOptions,
    #[command(flatten)]
    pub waiving: Waiving,
    #[command(flatten)]
    pub indexes: Indexes,
}

// How, and onto what, a lock would be installed. A doc comment would become their help.
#[derive(Debug, Default, clap::Args)]
pub struct InstallOptions {
    /// The Python to install for, such as 3.11 [default: the base system's, else .python-version, else the active one]
    #[arg(long, value_name = "VERSION")]
    pub python: Option<PythonName>,
    /// The platform to install for, such as aarch64 or x86_64-manylinux_2_28 [default: the base system's, else this processor]
    #[arg(long, value_name = "PLATFORM")]
    pub platform: Option<PlatformName>,
    #[command(flatten)]
    pub selection: Selection,
    /// Take a uv.lock at its word, as `uv sync --frozen` does, even if its project has changed
    #[arg(long)]
    pub frozen: bool,
    /// The base system is under this folder; `/` is this machine's. What it lacks is then an error
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// The base system is this image, in any form that `image` takes
    #[arg(long, value_name = "FILE", conflicts_with = "root")]
    pub image: Option<PathBuf>,
    /// How long a download may stall before it is tried again [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout: Option<u32>,
}

/// A lock whose wheels have been summarised, and can be judged against any number of machines.
#[derive(Debug)]
pub struct LockedStack {
    /// The file or the folder that the user named.
    pub named: PathBuf,
    pub file: Arc<LockFile>,
    pub selection: Selection,
    pub pending: PendingInstall,
    pub world: World,
    /// The packages of that world.
    environment: Arc<Environment>,
    scope: Scope,
    /// What of the project was not checked, and why.
    gaps: Vec<(Check, String)>,
    /// The options that say how it is installed.
    words: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<Report> {
    options.waiving.around(Some(&options.target), |audience| {
        let depth = env::Depth { entry: options.entry.clone(), verify_hashes: false };
        let (survey_options, machine) =
            (depth.survey_options(&options.matrix)?, options.target.resolve()?);
        let stack = LockedStack::open(
            &options.file,
            &options.install,
            &machine.indexes_for_it(&options.indexes),
        )?;
        depth.refuse_unknown_entries(std::slice::from_ref(&stack.world), &stack.file.path)?;
        stack.check(&Job::against(&machine, &survey_options, audience))
    })
}

impl LockedStack {
    pub fn open(path: &Path, options: &InstallOptions, indexes: &Indexes) -> Result<Self> {
        let file = LockFile::find(&Source::Live, path, &options.selection)?;
        let selection = file.selection(&options.selection);
        let base = options.base(indexes)?;
        let pythons = base.iter().flat_map(every_installation).collect::<Vec<_>>();
        let target = options.target(&file, base.as_ref(), &pythons)?;

        let credentials =
            (!indexes.offline).then(|| packaging::credentials(Some(&file), None, indexes, &[]));
        let network = credentials.transpose()?.map(|it| Network::new(it, options.timeout()));
        let is_resolved = matches!(file.kind, LockKind::Project | LockKind::Requirements);
        let sources = Sources::of(file.installer(), Some(&file), indexes)?
            .without_those_down(network.as_ref().filter(|_| is_resolved))?;
        let resolver = Resolver::new(&target, indexes, sources, Some(&file));
        let revision = if options.frozen { Revision::Frozen } else { Revision::Current };
        let Resolved { packages, is_stale, strategy, .. } = resolver
            .resolve(&file, &selection, revision)?
            .map_err(|failure| resolver.sources.explain(unresolved(&file, revision, failure)))?;
        if packages.is_empty() {
            return Err(Error::invalid(&file.path, format!("it names no package for {target}")));
        } else if packages.iter().all(|package| matches!(package.choice, Choice::Source)) {
            let names = some(packages.iter().map(|package| &package.id), 8);
            let reason = format!(
                "there is no wheel to check for {target}, and nothing is ever built: it has only {names}"
            );
            return Err(Error::invalid(&file.path, reason));
        }
        let pending = PendingInstall::fetch(packages, target, &resolver.sources, network.as_ref())?;
        let empty =
            World::fresh(base.as_ref(), runtime(&file, &selection, target.python, pythons)?)?;
        let world = pending.made_in(&empty);
        Ok(Self {
            named: path.to_owned(),
            scope: Scope {
                python: Some(target.python.to_string()),
                index_strategy: strategy.map(|it| it.to_string()),
                torch_backend: resolver.sources.torch_backend.clone().filter(|_| is_resolved),
                ..scope::of_file(&file, &selection)
            },
            gaps: gaps(&file, &selection, &pending, revision, is_stale),
            words: options.words(target.python, indexes),
            environment: world.view()?.environment,
            file: file.into(),
            selection,
            pending,
            world,
        })
    }

    /// Whether its packages would be others for a machine with another driver.
    pub fn depends_on_driver(&self) -> bool {
        self.scope.torch_backend.as_deref() == Some("auto")
    }

    pub fn shell(&self) -> Shell {
        let (base, markers) = (self.world.base(), self.pending.target.markers());
        let mut shell =
            Shell::before_install(base, &self.file, &self.selection, &self.environment, &markers);
        // A member's folder says more than its workspace's lock does.
        let is_member = self.file.workspace.as_ref().is_some_and(|it| it.named_member.is_some());
        shell.fix_arguments =
            Some(vec![if is_member { &self.named } else { &self.file.path }.into()]);
        shell.judged_with(self.words.clone())
    }

    pub fn check(&self, job: &Job) -> Result<Report> {
        Ok(self.examine(job)?.0)
    }

    /// The finished report, and the survey behind it.
    pub fn examine(&self, job: &Job) -> Result<(Report, Survey)> {
        let (mut report, mut survey) = env::examine(&self.world, job)?;
        (report.command, report.subject) = ("lock", paths::text(&self.file.path));
        report.anchor = Some(Location { path: report.subject.clone(), line: None });
        if let Some(mut needs) = survey.base_needs.take() {
            self.pending
                .least_glibcs()
                .for_each(|(glibc, package)| needs.raise_glibc(glibc, package));
            base_needs::describe(&needs, &mut report);
            report.skipped.retain(|skipped| skipped.check != Check::Interpreter);
            let reason = "no base system is named, so its libraries and Python's count as present"
                .to_owned();
            for check in [Check::BaseSystem, Check::Interpreter] {
                report.add_skipped(Skipped { check, reason: reason.clone(), is_routine: true });
            }
        }
        report.scope = Some(self.scope.clone());
        self.gaps.iter().for_each(|(check, reason)| report.skip(*check, reason));
        let words = job.words().into_iter().filter(|word| word != "--no-host");
        let mut report = report.finish_for(job.audience, &self.shell().judged_with(words));
        self.pending.describe_gaps(job.audience, &mut report);
        report.findings.iter_mut().for_each(|finding| self.point_at_pin(finding, &survey));
        Ok((report, survey))
    }

    /// A wheel's files are nowhere on disk, and the pin is what the reader can change.
    fn point_at_pin(&self, finding: &mut Finding, survey: &Survey) {
        let mut packages = finding.package.iter().chain(&finding.packages);
        let pin =
            packages.find_map(|it| self.file.pins.behind(&survey.package_id(it), &survey.markers));
        let whole_file = || Location { path: paths::text(&self.file.path), line: None };
        finding.location = Some(pin.map_or_else(whole_file, |pin| pin.location.clone()));
    }
}

impl InstallOptions {
    /// Whether it says what something is to be installed for, which an environment would know itself.
    pub fn describes_a_target(&self) -> bool {
        self.python.is_some()
            || self.platform.is_some()
            || self.image.is_some()
            || self.selection.has_optional_parts()
            || self.frozen
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(DEFAULT_TIMEOUT, |seconds| Duration::from_secs(seconds.into()))
    }

    /// As they would be typed again.
    fn words(&self, python: PythonName, indexes: &Indexes) -> Vec<OsString> {
        let Selection { extra, group, .. } = &self.selection;
        let platform = self.platform.map(|it| match it.glibc {
            Some(glibc) => format!("{}-manylinux_2_{}", it.machine.name(), glibc.minor()),
            None => it.machine.name().to_owned(),
        });
        let all = [
            flagged("--python", [python.to_string()]),
            flagged("--platform", platform),
            flagged("--extra", extra),
            flagged("--group", group),
            flagged("--root", &self.root),
            flagged("--image", &self.image),
            Vec::from_iter(self.frozen.then(|| "--frozen".into())),
            indexes.arguments(),
        ];
        all.concat()
    }

    fn base(&self, indexes: &Indexes) -> Result<Option<System>> {
        let platform =
            self.platform.map(|platform| platform.machine.name().replace("powerpc64le", "ppc64le"));
        match (&self.root, &self.image) {
            (Some(root), _) => System::open(Some(root)).map(Some),
            (_, Some(file)) => {
                let reading = super::image::reading(indexes.offline, self.timeout());
                Ok(Some(
                    Image::open(file, &image::Selection { tag: None, platform }, &reading)?.whole,
                ))
            }
            _ => Ok(None),
        }
    }

    fn target(
        &self,
        file: &LockFile,
        base: Option<&System>,
        pythons: &[Installation],
    ) -> Result<InstallTarget> {
        let usual = || {
            pythons.iter().find_map(name_of).or_else(|| file.pinned_python()).or_else(active_python)
        };
        let python = self.python.or_else(|| file.python_near(usual())).ok_or_else(|| {
            Error::invalid(&file.path, "nothing says which Python it is for; pass --python")
        })?;
        let Platform { machine, glibc, .. } =
            Platform::detect(base.map_or(&Source::empty(), |it| &it.source), None);
        if let Some(path) = self.root.as_ref().or(self.image.as_ref()) {
            if glibc.is_none() {
                return Err(Error::invalid(
                    path,
                    "no glibc was found in it, so it cannot be the base system",
                ));
            } else if self.platform.is_some_and(|platform| platform.machine != machine) {
                return Err(Error::invalid(
                    path,
                    format!("it is for {}, which --platform is not", machine.name()),
                ));
            }
        }
        Ok(InstallTarget {
            python,
            machine: self.platform.map_or(machine, |platform| platform.machine),
            glibc: self.platform.and_then(|platform| platform.glibc).or(glibc),
        })
    }
}

fn unresolved(file: &LockFile, revision: Revision, failure: Failure) -> Error {
    if file.kind != LockKind::UvLock || matches!(revision, Revision::Frozen) {
        return failure.about(&file.path);
    }
    let advice = "run `uv lock`, or pass --frozen to check the lock as it is";
    let reason = format!(
        "uv cannot tell what `uv sync` would install: {}\nTo go on, {advice}.",
        failure.reason()
    );
    Error::invalid(&file.path, reason)
}

/// What a project has that its resolved packages do not cover.
fn gaps(
    file: &LockFile,
    selection: &Selection,
    pending: &PendingInstall,
    revision: Revision,
    is_stale: bool,
) -> Vec<(Check, String)> {
    let mut gaps = Vec::new();
    if is_stale {
        let reason = "uv.lock is out of date, so what `uv sync` would lock was checked, and not what `uv sync --frozen` installs; run `uv lock`";
        gaps.push((Check::Requirements, reason.into()));
    }
    // A `pylock.toml` is the whole of what is installed, whatever its packages require.
    if file.kind != LockKind::Pylock {
        let required = file.required_pins(selection, &pending.target.markers());
        let mut dropped = pending.dropped(required.into_iter().map(|pin| pin.name));
        file.workspace
            .iter()
            .flat_map(|it| it.member_names())
            .for_each(|it| _ = dropped.remove(it));
        let cause = match revision {
            Revision::Frozen => "the lock leaves",
            _ => "uv's overrides or exclusions leave",
        };
        if !dropped.is_empty() {
            gaps.push((
                Check::Requirements,
                format!("{cause} out {}, though required", some(dropped, 5)),
            ));
        }
    }
    if !file.other_files.is_empty() {
        let others = list(file.other_files.iter().map(|path| path.display()));
        gaps.push((Check::OtherFiles, format!("this folder also has {others}")));
    }
    gaps
}

/// The `.venv` beside the file, on the base system's own interpreter if that is the right one.
fn runtime(
    file: &LockFile,
    selection: &Selection,
    python: PythonName,
    installed: Vec<Installation>,
) -> Result<Installation> {
    let series = |python: PythonName| (python.version.major_minor(), python.is_free_threaded);
    let is_right = |it: &Installation| {
        it.executable().is_some() && name_of(it).map(series) == Some(series(python))
    };
    let prefix = paths::tidy(&std::path::absolute(file.folder().join(".venv")).at(&file.path)?);
    let interpreter =
        installed.into_iter().filter(|it| !it.is_virtual).find(is_right).unwrap_or_else(|| {
            Installation {
                base_prefix: prefix.clone(),
                version: Some(python.version),
                free_threaded: python.is_free_threaded,
                ..Installation::default()
            }
        });
    let members = file.workspace.iter().flat_map(|workspace| workspace.selected(selection));
    Ok(Installation {
        prefix,
        is_virtual: true,
        isolated: true,
        project: Some(members.map(|member| member.bytes.clone()).collect()),
        ..interpreter
    })
}

/// A project that has no environment yet would get one from the Python on `PATH`.
fn active_python() -> Option<PythonName> {
    let system = System::open(None).ok()?;
    let on_path = || Installation::find(&system, Some(&system.which("python3")?)).ok();
    name_of(&Installation::find(&system, None).ok().or_else(on_path)?)
}

fn name_of(installation: &Installation) -> Option<PythonName> {
    Some(PythonName {
        version: installation.version?,
        is_free_threaded: installation.free_threaded,
    })
}
