//! All that stackcheck assumes about uv: its flags, its variables and what it prints.
//!
//! CI runs the tests of `lock` and `fix` on [`OLDEST_VERSION`] and on the newest release.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use itertools::Itertools;
use pep440_rs::Version;
use regex::Regex;
use serde::Deserialize;
use toml::{Table, Value};

use super::indexes::{IndexStrategy, Indexes};
use super::invocation::Invocation;
use super::pins::Section;
use super::repository::{Repository, RepositoryKind};
use super::selection::Selection;
use super::stub_python;
use super::target::InstallTarget;
use crate::error::{Error, Result};
use crate::packaging::Install;
use crate::packaging::summaries::Place;
use crate::python::inspect::{PackageId, name_in, normalise};
use crate::safe_url::redact;
use crate::source::remote::certificate_bundle;
use crate::source::{Scratch, paths};

pub const OLDEST_VERSION: &str = "0.11.0";

/// The variables that name repositories, each with the character that parts its entries.
pub(super) const INDEX_VARIABLES: [(&str, RepositoryKind, char); 5] = [
    ("UV_INDEX", RepositoryKind::Index, ' '),
    ("UV_DEFAULT_INDEX", RepositoryKind::DefaultIndex, '\n'),
    ("UV_EXTRA_INDEX_URL", RepositoryKind::Index, ' '),
    ("UV_INDEX_URL", RepositoryKind::DefaultIndex, '\n'),
    ("UV_FIND_LINKS", RepositoryKind::Links, ','),
];

/// The variables that change which project, environment, Python or packages a command is about.
/// Our flags say all of that, so uv never sees these.
const SCOPE_VARIABLES: &str = "UV_PROJECT UV_NO_PROJECT UV_WORKING_DIR UV_WORKING_DIRECTORY \
    UV_PROJECT_ENVIRONMENT VIRTUAL_ENV CONDA_PREFIX UV_ISOLATED \
    UV_PYTHON UV_SYSTEM_PYTHON UV_PYTHON_PREFERENCE UV_MANAGED_PYTHON UV_NO_MANAGED_PYTHON \
    UV_FROZEN UV_LOCKED UV_NO_SYNC UV_EXCLUDE UV_DEV UV_NO_DEV UV_NO_GROUP UV_NO_DEFAULT_GROUPS \
    UV_NO_INSTALL_PROJECT UV_NO_INSTALL_WORKSPACE UV_NO_INSTALL_LOCAL \
    UV_ONLY_INSTALL_PROJECT UV_ONLY_INSTALL_WORKSPACE UV_ONLY_INSTALL_LOCAL";

/// The variables that change which releases `uv pip` takes, and that pip knows nothing of.
const RESOLVER_VARIABLES: [&str; 4] =
    ["UV_OVERRIDE", "UV_RESOLUTION", "UV_PRERELEASE", "UV_EXCLUDE_NEWER"];

/// The settings, other than indexes, that `pip compile` is given. Those that only shape its output,
/// such as `no-emit-package` and `no-deps`, would hide packages from the check.
pub(super) const RESOLVER_SETTINGS: &[&str] = &[
    "allow-insecure-host",
    "cache-dir",
    "constraint-dependencies",
    "dependency-metadata",
    "exclude-dependencies",
    "exclude-newer",
    "exclude-newer-package",
    "http-proxy",
    "https-proxy",
    "keyring-provider",
    "no-cache",
    "no-proxy",
    "no-sources",
    "offline",
    "override-dependencies",
    "prerelease",
    "resolution",
];

/// The settings of `uv pip` that send packages elsewhere than into the environment.
pub const DESTINATION_SETTINGS: [&str; 2] = ["target", "prefix"];

pub const OFFLINE: &[&str] = &["--offline"];

/// The minor versions of glibc for which uv has a platform.
const MANYLINUX: [u32; 12] = [17, 28, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40];

/// The resolver reports its failures only as text. This is how it names a package that it would
/// have to build: with `--no-build`, and once the stub Python has stopped the build.
static NEEDS_BUILD: LazyLock<Regex> = LazyLock::new(|| {
    let before = "Wheels are required for|Building source distributions for|Failed to (?:download and )?build";
    Regex::new(&format!(r"(?:{before})\s+`([\w.-]+)(?:==([^`]+))?")).expect("the pattern is valid")
});
const NO_SOLUTION: &str = "No solution found";
const BUILDS_ARE_DISABLED: &str = "source distributions is disabled";

/// uv, set up to resolve for one target without running any inspected code.
#[derive(Debug)]
pub(super) struct Uv {
    pub scratch: Scratch,
    python: PathBuf,
    python_version: String,
    offline: bool,
}

/// One run of `uv pip compile`.
#[derive(Debug, Clone, Default)]
pub(super) struct Compile {
    pub inputs: Vec<PathBuf>,
    pub constraints: Vec<PathBuf>,
    pub extras: Vec<String>,
    /// Each group's name, after the `pyproject.toml` that has it.
    pub groups: Vec<(PathBuf, String)>,
    /// The projects that the inputs name for the sake of their requirements. They are left out of the result.
    pub own_packages: Vec<String>,
    /// Whether a release that has no wheel is passed over.
    pub wheels_only: bool,
    /// Whether it resolves for pip, and so without uv's own variables.
    pub is_for_pip: bool,
    pub torch_backend: Option<String>,
    /// The driver for the backend `auto`.
    pub driver: Option<String>,
}

/// Why uv gave no answer. The text is what it said, without secrets.
#[derive(Debug, Clone)]
pub struct Failure(String);

impl Uv {
    /// `python` is the version that the interpreter should have, with three numbers.
    pub fn new(python: &str, is_free_threaded: bool, offline: bool) -> Result<Self> {
        require_supported_version()?;
        let scratch = Scratch::new()?;
        let python_version = python.to_owned();
        let python = stub_python::create(&scratch.path("python"), python, is_free_threaded)?;
        Ok(Self { scratch, python, python_version, offline })
    }

    /// Writes a `pylock.toml` to `output`, keeping the versions in the one that is there where it can.
    /// `settings` takes the place of the user's files of settings.
    pub fn compile(
        &self,
        compile: &Compile,
        target: &InstallTarget,
        [settings, output]: [&Path; 2],
    ) -> Result<(), Failure> {
        let glibc =
            MANYLINUX.iter().rfind(|minor| target.glibc.is_none_or(|it| it.minor() >= **minor));
        let platform =
            format!("{}-manylinux_2_{}", target.machine.name(), glibc.unwrap_or(&MANYLINUX[0]));
        let groups = compile.groups.iter().map(|(file, name)| format!("{}:{name}", file.display()));
        let invocation = uv(&["pip", "compile", "--format=pylock.toml", "--no-header"])
            .variable("UV_CUDA_DRIVER_VERSION", compile.driver.as_ref())
            .option("--config-file", [settings])
            .option("--output-file", [output])
            .option("--python-version", [&self.python_version])
            .option("--python-platform", [platform])
            .option("--torch-backend", &compile.torch_backend)
            .option("--constraints", &compile.constraints)
            .option("--extra", &compile.extras)
            .option("--group", groups)
            .args_if(compile.wheels_only, &["--no-build"]);
        let mut command =
            command_for(&self.with_stub(invocation).args(["--"]).args(&compile.inputs));
        let in_settings = [
            "UV_CONFIG_FILE",
            "UV_NO_CONFIG",
            "UV_INDEX_STRATEGY",
            "UV_TORCH_BACKEND",
            "UV_CONSTRAINT",
        ];
        let not_pips = RESOLVER_VARIABLES.into_iter().filter(|_| compile.is_for_pip);
        for name in INDEX_VARIABLES.map(|it| it.0).into_iter().chain(in_settings).chain(not_pips) {
            command.env_remove(name);
        }
        output_of(command).map(drop)
    }

    /// The index that uv searches when none is set.
    pub fn builtin_index(&self) -> Result<Place, Failure> {
        let invocation = uv(&["pip", "compile", "--no-config", "--emit-index-url", "-"]);
        let mut command = command_for(&self.with_stub(invocation));
        for (name, ..) in INDEX_VARIABLES {
            command.env_remove(name);
        }
        command.env_remove("UV_CONFIG_FILE").env_remove("UV_TORCH_BACKEND");
        let said = output_of(command)?;
        let url = said.lines().find_map(|line| line.strip_prefix("--index-url "));
        Place::parse(url.unwrap_or("://"), ".".as_ref()).map_err(Failure)
    }

    /// Whether `uv sync` would leave the project's lock as it is.
    pub fn is_lock_current(&self, root: &Path) -> bool {
        self.run(uv(&["lock", "--check"]).option("--project", [root])).is_ok()
    }

    /// Runs a command, such as [`Project::lock`], with the stub in place of any real Python.
    pub fn run(&self, invocation: Invocation) -> Result<String, Failure> {
        output_of(command_for(&self.with_stub(invocation)))
    }

    /// The project's lock as a `pylock.toml`, whose relative paths start from `root`.
    pub fn export(&self, root: &Path, selection: &Selection) -> Result<String, Failure> {
        let export = uv(&["export", "--frozen", "--format=pylock.toml", "--no-emit-workspace"]);
        self.run(selecting(export.option("--project", [root]), selection, true, true))
    }

    fn with_stub(&self, invocation: Invocation) -> Invocation {
        invocation
            // Otherwise uv starts the project's `.venv`, to see whether that is the Python that it was given.
            .variable("UV_PROJECT_ENVIRONMENT", Some(self.scratch.path("python")))
            .option("--python", [&self.python])
            // Otherwise uv downloads a package's build requirements before it finds that it cannot build.
            .args(["--no-build-isolation", "--no-python-downloads"])
            .args_if(self.offline, OFFLINE)
    }
}

/// Has `settings` leave a package out. `exclude-dependencies` would not do, since older releases
/// still build an excluded path or repository.
pub(super) fn exclude(settings: &mut Table, package: &str) {
    let overrides = settings.entry("override-dependencies").or_insert(Value::Array(Vec::new()));
    if let Value::Array(overrides) = overrides {
        overrides.retain(|it| it.as_str().is_none_or(|line| name_in(line) != package));
        overrides.push(format!("{package}; sys_platform == 'none'").into());
    }
}

/// The line that brings what the project in `folder` requires. Given the `pyproject.toml` itself, uv
/// would follow it if it is a link, and look for the rest of the project beside its target.
pub(super) fn project_requirement(name: &str, extras: &str, folder: &Path) -> String {
    let url = Place::File(folder.to_owned()).to_url().map(|it| it.to_string()).unwrap_or_default();
    format!("{name}[{extras}] @ {url}")
}

fn require_supported_version() -> Result<()> {
    let output =
        uv(&["--version"]).to_command().stdin(Stdio::null()).output().map_err(|error| {
            Error::usage(format!(
                "this takes uv, which could not be run ({error}); `pip install uv` gets it"
            ))
        })?;
    // Such as `uv 0.11.0 (x86_64-unknown-linux-gnu)`.
    let said = String::from_utf8_lossy(&output.stdout);
    let version = said.split_whitespace().nth(1).and_then(|it| it.parse::<Version>().ok());
    match version {
        Some(_) if version >= OLDEST_VERSION.parse().ok() => Ok(()),
        Some(version) => Err(Error::usage(format!(
            "this takes uv {OLDEST_VERSION} or later, and uv {version} is installed; `uv self update` or `pip install --upgrade uv` updates it"
        ))),
        None => Err(Error::usage(format!(
            "this takes uv, and `uv --version` gives no version: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        ))),
    }
}

/// How an invocation of uv is run: free of the variables that would change what it is about.
pub fn command_for(invocation: &Invocation) -> Command {
    let mut command = invocation.to_command();
    for name in SCOPE_VARIABLES.split_whitespace() {
        if command.get_envs().all(|(own, _)| own != name) {
            command.env_remove(name);
        }
    }
    // uv then trusts the same certificates as our own downloads do.
    command.env("UV_SYSTEM_CERTS", "1");
    command.envs(certificate_bundle().filter(|it| it.is_file()).map(|it| ("SSL_CERT_FILE", it)));
    command
}

/// What it prints on standard output.
fn output_of(mut command: Command) -> Result<String, Failure> {
    command.envs([("UV_NO_WRAP", "1"), ("NO_COLOR", "1"), ("UV_NO_PROGRESS", "1")]);
    command.env_remove("FORCE_COLOR").env_remove("CLICOLOR_FORCE");
    let output = command.stdin(Stdio::null()).output();
    let output = output.map_err(|error| Failure(format!("uv could not be run: {error}")))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    // What comes before the error is progress, and remarks on the files that we wrote for it.
    let is_error = |line: &str| line.starts_with("error") || line.trim_start().starts_with('×');
    let said = said.lines().skip(said.lines().position(is_error).unwrap_or(0)).join("\n");
    Err(Failure(match said.trim() {
        "" => format!("uv ended with {}, and gave no reason", output.status),
        said => redact(said).into_owned(),
    }))
}

impl Failure {
    /// Whether the requirements contradict each other.
    pub fn is_unsolvable(&self) -> bool {
        self.0.contains(NO_SOLUTION)
    }

    /// The packages that it would have had to build, with their versions where it says them.
    pub(super) fn unbuilt(&self) -> Vec<PackageId> {
        let named = NEEDS_BUILD
            .captures_iter(&self.0)
            .filter(|_| self.is_about_a_build() || self.is_unsolvable());
        let ids = named.map(|found| PackageId {
            name: normalise(&found[1]),
            version: found.get(2).map(|it| it.as_str().to_owned()),
        });
        ids.unique().collect()
    }

    pub(super) fn is_about_a_build(&self) -> bool {
        self.0.contains(stub_python::NO_EXECUTABLE) || self.0.contains(BUILDS_ARE_DISABLED)
    }

    pub(super) fn map(self, change: impl Fn(&str) -> String) -> Self {
        Self(change(&self.0))
    }

    /// The cause, on one line.
    pub fn reason(&self) -> String {
        if self.is_about_a_build() && !self.is_unsolvable() {
            let package =
                self.unbuilt().pop().map_or("a local project".into(), |it| it.to_string());
            return format!(
                "only a build can tell what {package} requires, and nothing is ever built"
            );
        }
        let from_because = self.0.find("Because").map_or(&*self.0, |start| &self.0[start..]);
        let words = from_because.split("hint:").next().unwrap_or_default().split_whitespace();
        words.filter(|word| !["error:", "×", "├─▶", "╰─▶"].contains(word)).join(" ")
    }

    pub fn about(self, subject: &Path) -> Error {
        if self.is_about_a_build() && !self.is_unsolvable() {
            let advice = "check its lock or its requirements file instead. In a requirements file, `NAME @ PATH` leaves it out";
            return Error::invalid(subject, format!("{}; {advice}", self.reason()));
        }
        Error::invalid(subject, format!("uv could not resolve it:\n{}", self.0))
    }
}

/// The project that a command is about.
#[derive(Debug, Clone, Copy)]
pub struct Project<'a> {
    pub root: &'a Path,
    /// The interpreter of its environment, if it has one. Told of none, uv would replace an
    /// environment whose Python is not the one in `.python-version`.
    pub python: Option<&'a Path>,
}

impl Project<'_> {
    /// Changes one list in the `pyproject.toml` of `member`, and nothing else. `indexes` are added to it.
    pub fn add(
        self,
        list: (Option<&str>, &Section),
        lines: &[String],
        indexes: &[Place],
    ) -> Invocation {
        let add = self.editing("add", list);
        indexes.iter().fold(add, |add, index| add.place("--index", "", index)).operands(lines, &[])
    }

    pub fn remove(self, list: (Option<&str>, &Section), names: &[String]) -> Invocation {
        self.editing("remove", list).operands(names, &[])
    }

    /// Brings the lock up to date, with these releases in it.
    pub fn lock(self, upgrades: &[String], indexes: &Indexes) -> Invocation {
        with_indexes(self.command("lock").option("--upgrade-package", upgrades), indexes)
    }

    /// Brings the lock up to date, and installs from it into the environment at `prefix`. It removes
    /// nothing, and does not build the project itself again.
    pub fn sync(
        self,
        prefix: Option<&Path>,
        selection: &SyncSelection,
        install: &Install,
        indexes: &Indexes,
    ) -> Invocation {
        let names =
            |is_wanted| install.packages.iter().filter(move |_| is_wanted).map(|it| name_in(it));
        let sync = self
            .command("sync")
            .variable("UV_PROJECT_ENVIRONMENT", prefix)
            .args(["--inexact", "--no-install-workspace"])
            .option("--no-install-package", selection.left_alone)
            .option("--upgrade-package", &install.along)
            .option("--reinstall-package", names(install.reinstall))
            .option("--no-binary-package", names(install.from_source))
            .option("--no-build-isolation-package", names(install.from_source));
        with_indexes(
            selecting(sync, selection.parts, selection.has_members, selection.has_groups),
            indexes,
        )
    }

    fn editing(self, action: &str, (member, section): (Option<&str>, &Section)) -> Invocation {
        let edit = self.command(action).args(["--frozen"]).option("--package", member);
        match section {
            Section::Extra(name) => edit.option("--optional", [name]),
            Section::Group(name) => edit.option("--group", [name]),
            Section::Main | Section::Constraints => edit,
        }
    }

    fn command(self, action: &str) -> Invocation {
        uv(&[action]).option("--project", [self.root]).option("--python", self.python)
    }
}

/// What `uv sync` is to install, with what the project has to choose from.
#[derive(Debug, Clone, Copy)]
pub struct SyncSelection<'a> {
    pub parts: &'a Selection,
    pub has_members: bool,
    pub has_groups: bool,
    /// The packages that it must not install.
    pub left_alone: &'a [String],
}

fn selecting(
    invocation: Invocation,
    selection: &Selection,
    has_members: bool,
    has_groups: bool,
) -> Invocation {
    invocation
        .args_if(has_members && selection.members.is_empty(), &["--all-packages"])
        .option("--package", &selection.members)
        .option("--extra", &selection.extra)
        .args_if(has_groups, &["--no-default-groups"])
        .option("--group", &selection.group)
}

/// Without `python`, it installs into whichever environment is active.
pub fn pip_install(python: Option<&Path>, install: &Install, indexes: &Indexes) -> Invocation {
    let Install { packages, along, index_url, reinstall, from_source, no_deps, urls } = install;
    let mut indexes = indexes.clone();
    if let Some(url) = index_url {
        // PyTorch's index has old copies of common packages, which must not hide the default index's.
        indexes.index.insert(0, Repository::new(RepositoryKind::Index, Place::Url(url.clone())));
        indexes.index_strategy.get_or_insert(IndexStrategy::UnsafeBestMatch);
    }
    let is_auto = indexes.torch_backend.as_deref() == Some("auto");
    let invocation = uv(&["pip", "install"])
        .variable(
            "UV_CUDA_DRIVER_VERSION",
            indexes.driver.filter(|_| is_auto).map(|it| it.to_string()),
        )
        .option("--python", python)
        .args_if(*reinstall, &["--reinstall"])
        .args_if(*reinstall || *no_deps, &["--no-deps"])
        .args_if(*from_source, &["--no-cache", "--no-build-isolation"]);
    with_indexes(invocation, &indexes)
        .option("--torch-backend", &indexes.torch_backend)
        .option("--no-binary", packages.iter().filter(|_| *from_source).map(|it| name_in(it)))
        .operands(&[&packages[..], along].concat(), urls)
}

pub fn pip_uninstall(python: &Path, names: &[String]) -> Invocation {
    uv(&["pip", "uninstall"]).option("--python", [python]).operands(names, &[])
}

/// Whether what [`pip_install`] or [`pip_uninstall`] gives would succeed.
pub fn dry_run(invocation: &Invocation, offline: bool) -> Result<(), Failure> {
    output_of(command_for(&invocation.clone().args(["--dry-run"]).args_if(offline, OFFLINE)))
        .map(drop)
}

/// What [`Project::sync`] would do.
pub fn dry_run_of_sync(sync: &Invocation, offline: bool) -> Result<SyncReport, Failure> {
    #[derive(Deserialize)]
    struct Report {
        sync: SyncReport,
    }
    let flags = ["--dry-run", "--output-format=json", "--preview-features=json-output"];
    let said = output_of(command_for(&sync.clone().args(flags).args_if(offline, OFFLINE)))?;
    let report: Report = serde_json::from_str(&said)
        .map_err(|why| Failure(format!("its report is not understood: {why}")))?;
    Ok(report.sync)
}

#[derive(Debug, Deserialize)]
pub struct SyncReport {
    environment: SyncedEnvironment,
    action: String,
    pub changes: Vec<SyncChange>,
}

#[derive(Debug, Deserialize)]
struct SyncedEnvironment {
    path: PathBuf,
}

#[derive(Debug, Deserialize)]
pub struct SyncChange {
    pub name: String,
    pub version: Option<String>,
    action: String,
}

impl SyncReport {
    /// Whether uv would use the environment at `prefix` as it is, rather than make one.
    pub fn keeps(&self, prefix: &Path) -> bool {
        ["check", "update"].contains(&self.action.as_str())
            && paths::tidy(&self.environment.path) == paths::tidy(prefix)
    }
}

impl SyncChange {
    pub fn is_removal(&self) -> bool {
        self.action == "uninstalled"
    }
}

fn with_indexes(mut invocation: Invocation, indexes: &Indexes) -> Invocation {
    for repository in indexes.repositories() {
        let name = repository.name().map(|name| format!("{name}=")).unwrap_or_default();
        invocation = match repository.is_flat() {
            true => invocation.place("--find-links", "", &repository.place),
            false => invocation.place("--index", &name, &repository.place),
        };
    }
    invocation.option("--index-strategy", indexes.index_strategy.map(|it| it.to_string()))
}

fn uv(words: &[&str]) -> Invocation {
    Invocation::new("uv").args(words)
}
