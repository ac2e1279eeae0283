//! Runs a plan's installers so that they do what the plan lists, and nothing else.

use std::io;
use std::process::{Command, Stdio};

use itertools::Itertools;

use super::subject::Subject;
use crate::checks::Step;
use crate::error::{Error, Result};
use crate::fix::PackageChange;
use crate::fix::shell::{Action, Installer, Tool};
use crate::packaging::summaries::Place;
use crate::packaging::{self, Invocation, PipSettings, Resolver, Sources, UvSettings, uv};
use crate::python::inspect::{name_in, normalise};
use crate::report::plan::Proposed;
use crate::source::Variables;
use crate::text::some;

/// The options of pip's that send packages elsewhere than into the environment.
const PIP_DESTINATIONS: [&str; 3] = ["target", "prefix", "root"];

/// The installers' commands for one plan, in order.
#[derive(Debug)]
pub struct Installers<'a> {
    proposed: &'a Proposed,
    subject: &'a Subject,
    pub commands: Vec<(Tool, Invocation)>,
    /// The lines that are left for the user.
    pub left: Vec<String>,
}

impl<'a> Installers<'a> {
    pub fn of(proposed: &'a Proposed, subject: &'a Subject) -> Self {
        let mut shell = proposed.shell.clone();
        if shell.indexes.offline && matches!(shell.installer, Installer::Pip) {
            // pip has no offline mode, and asks each page of links even under `--no-index`.
            shell.indexes.find_links.retain(|it| !it.place.is_remote());
        }
        if let Installer::UvProject(project) = &shell.installer
            && project.can_keep_links()
            && !proposed.edits.is_empty()
        {
            // The edits give the project these. Told of them again, uv would lock their whole paths.
            shell.indexes.find_links.clear();
        }
        let (mut commands, mut left) = (Vec::new(), Vec::new());
        for step in &proposed.steps {
            for action in shell.actions(&exactly(step, proposed)) {
                match action {
                    Action::Run(tool, invocation) => commands.push((tool, invocation)),
                    Action::Manual(line) => left.push(line),
                    Action::Edit { .. } => {}
                }
            }
        }
        Self { proposed, subject, commands, left }
    }

    /// Fails if an installer would fail, or would do other than the plan says. The plan's edits have
    /// to be in place, since `uv sync` reads them.
    pub fn dry_run(&self) -> Result<()> {
        let variables: Variables = std::env::vars_os().collect();
        let offline = self.proposed.shell.indexes.offline;
        let failed = |failure: uv::Failure| {
            Error::usage(format!("uv's dry run fails: {}", failure.reason()))
        };
        let mut syncs = Vec::new();
        for (tool, invocation) in &self.commands {
            match tool {
                Tool::Pip => self.check_pip(&self.pip_settings()?)?,
                Tool::UvInstall | Tool::UvUninstall => {
                    let settings = UvSettings::for_pip_commands(&variables, ".".as_ref())?;
                    if let Some(key) =
                        uv::DESTINATION_SETTINGS.iter().find(|key| settings.get(key).is_some())
                    {
                        return Err(Error::usage(format!(
                            "uv's setting `{key}` sends packages elsewhere"
                        )));
                    }
                    uv::dry_run(invocation, offline).map_err(failed)?;
                }
                Tool::UvSync => {
                    syncs.push(uv::dry_run_of_sync(invocation, offline).map_err(failed)?)
                }
                Tool::UvLock | Tool::Conda => {}
            }
        }
        if syncs.is_empty() { Ok(()) } else { self.check_syncs(&syncs) }
    }

    /// The inner error says how the command ended.
    pub fn run(&self, tool: Tool, invocation: &Invocation) -> Result<Result<(), String>> {
        let indexes = &self.proposed.shell.indexes;
        let mut command = match tool {
            // Locking needs no real Python, and the project may have none yet.
            Tool::UvLock => {
                let (target, file) = (self.subject.target()?, self.subject.file().map(|it| it.0));
                let sources = Sources::of(packaging::Installer::UvProject, file, indexes)?;
                let outcome =
                    Resolver::new(&target, indexes, sources, file).run(invocation.clone())?;
                return Ok(outcome.map_err(|failure| failure.reason()));
            }
            Tool::UvInstall | Tool::UvUninstall | Tool::UvSync => {
                uv::command_for(&invocation.clone().args_if(indexes.offline, uv::OFFLINE))
            }
            Tool::Pip | Tool::Conda => invocation.to_command(),
        };
        match tool {
            Tool::Pip if indexes.offline => self.keep_pip_offline(&mut command)?,
            Tool::Conda if indexes.offline => {
                command.envs(["CONDA_OFFLINE", "MAMBA_OFFLINE"].map(|name| (name, "true")));
            }
            _ => {}
        }
        // With this setting, pip would leave the old release's files beside the new ones.
        command.env("PIP_IGNORE_INSTALLED", "0");
        // Standard output is the report's.
        Ok(match command.stdin(Stdio::null()).stdout(io::stderr()).status() {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(format!("it ended with {status}")),
            Err(error) => Err(format!("it could not be started: {error}")),
        })
    }

    fn check_syncs(&self, syncs: &[uv::SyncReport]) -> Result<()> {
        let Proposed { plan, unbuilt, .. } = self.proposed;
        if !syncs.iter().all(|sync| sync.keeps(self.subject.path())) {
            let prefix = self.subject.path().display();
            return Err(Error::usage(format!("uv would delete {prefix} and make it again")));
        }
        let changes = syncs.iter().flat_map(|sync| &sync.changes).collect_vec();
        let is_listed = |change: &uv::SyncChange| {
            let version = |text: &String| text.parse::<pep440_rs::Version>().ok();
            let is_planned = |it: &PackageChange| {
                change.is_removal()
                    || change.version.is_none()
                    || change.version.as_ref().map(version) == it.to.as_ref().map(version)
            };
            let name = normalise(&change.name);
            unbuilt.contains(&name)
                || plan.changes.iter().any(|it| it.package == name && is_planned(it))
        };
        let unlisted =
            changes.iter().filter(|it| !is_listed(it)).map(|it| &it.name).unique().collect_vec();
        if !unlisted.is_empty() {
            return Err(Error::usage(format!(
                "uv would also change {}, which the plan does not list; run `uv sync --inexact` first",
                some(unlisted, 5)
            )));
        }
        let is_made = |it: &&PackageChange| {
            it.to.is_none() || changes.iter().any(|change| normalise(&change.name) == it.package)
        };
        match plan.changes.iter().find(|it| !is_made(it)) {
            Some(missed) => Err(Error::usage(format!("uv would not install {}", missed.package))),
            None => Ok(()),
        }
    }

    fn check_pip(&self, settings: &PipSettings) -> Result<()> {
        let is_virtual = self.subject.world().installed().installation.is_virtual;
        let user = (is_virtual && settings.is_true("user")).then_some(&"user");
        if let Some(option) = PIP_DESTINATIONS.iter().find(|it| settings.has(it)).or(user) {
            return Err(Error::usage(format!("pip's setting `{option}` sends packages elsewhere")));
        } else if !self.proposed.shell.indexes.offline {
            return Ok(());
        }
        let constraints = settings.places("constraint")?;
        let remote = constraints.iter().filter(|it| it.is_remote()).map(Place::to_string);
        match remote.chain(self.proposed.downloads.iter().cloned()).next() {
            Some(needed) => Err(Error::usage(format!(
                "pip would have to download {needed}, and --offline forbids that"
            ))),
            None => Ok(()),
        }
    }

    fn keep_pip_offline(&self, pip: &mut Command) -> Result<()> {
        let places = self.pip_settings()?.places("find-links")?;
        let local = places.iter().filter(|it| !it.is_remote()).filter_map(Place::to_url);
        // pip ignores an empty variable, and would then read the list in its settings.
        let links = local.map(|url| url.to_string()).chain(["/dev/null".into()]).join(" ");
        pip.env("PIP_FIND_LINKS", links)
            .env("PIP_NO_INDEX", "1")
            .env("PIP_DISABLE_PIP_VERSION_CHECK", "1");
        // A page on this machine may link to a server. With this proxy, any request fails unsent.
        pip.env("PIP_PROXY", "offline://offline");
        Ok(())
    }

    fn pip_settings(&self) -> Result<PipSettings> {
        PipSettings::read(&std::env::vars_os().collect(), Some(self.subject.path()))
    }
}

/// A step that names every release that it brings, and so leaves `pip install` nothing to decide.
fn exactly(step: &Step, proposed: &Proposed) -> Step {
    let is_plain = matches!(proposed.shell.installer, Installer::Pip | Installer::Uv)
        && proposed.shell.pixi_project().is_none();
    let mut step = step.clone();
    if let Step::Install(install) = &mut step
        && is_plain
        && !install.reinstall
    {
        let named =
            install.packages.iter().chain(&install.along).map(|it| name_in(it)).collect_vec();
        let moves = proposed
            .plan
            .changes
            .iter()
            .filter(|it| it.to != it.from && !named.contains(&it.package));
        install
            .along
            .extend(moves.filter_map(|it| Some(format!("{}=={}", it.package, it.to.as_ref()?))));
        install.along.extend(proposed.unbuilt.iter().cloned());
        install.no_deps = true;
    }
    step
}
