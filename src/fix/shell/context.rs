//! What decides how a step is spelled.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::list::List;
use super::project::{Project, Stage};
use crate::packaging::{Indexes, LockFile, LockKind, ProjectFile, Selection, markers_of};
use crate::python::inspect::Origin;
use crate::python::requirements::Markers;
use crate::python::{CondaManager, Environment, Installation};
use crate::source::System;

/// What decides how a step is spelled: the installer, the interpreter, and who will run it.
#[derive(Debug, Clone, Default)]
pub struct Shell {
    pub installer: Installer,
    /// The environment's interpreter.
    pub python: Option<PathBuf>,
    /// With the prefix that it keeps.
    pub conda: Option<(CondaManager, PathBuf)>,
    /// Whether the steps become lines of a Dockerfile.
    pub in_image: bool,
    /// Those that the user named, and that an installer has to be told of too.
    pub indexes: Indexes,
    /// What `stackcheck fix` has to be given to judge the same stack, if it can.
    pub fix_arguments: Option<Vec<OsString>>,
    pub(super) has_uv: bool,
    pub(super) needs_sudo: bool,
    pub(super) system_installer: SystemInstaller,
}

#[derive(Debug, Clone, Default)]
pub enum Installer {
    #[default]
    Pip,
    Uv,
    /// Its next `uv sync` would undo a plain install.
    UvProject(Project),
    /// Nothing is installed yet, and this file says what will be.
    Listed(List),
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) enum SystemInstaller {
    #[default]
    Apt,
    Dnf,
}

impl Shell {
    pub fn on(system: &System) -> Self {
        let has_dnf =
            ["/usr/bin/dnf", "/usr/bin/yum"].iter().any(|program| system.source.exists(program));
        let uses_dnf = has_dnf && !system.source.exists("/usr/bin/apt-get");
        Self {
            has_uv: system.which("uv").is_some(),
            needs_sudo: system.is_live() && !rustix::process::geteuid().is_root(),
            system_installer: if uses_dnf { SystemInstaller::Dnf } else { SystemInstaller::Apt },
            ..Self::default()
        }
    }

    /// For `environment`, which installing `selection` of `file` would make.
    pub fn before_install(
        base: &System,
        file: &Arc<LockFile>,
        selection: &Selection,
        environment: &Environment,
        markers: &Markers,
    ) -> Self {
        let installer = match file.workspace.clone() {
            Some(workspace) => {
                let stage =
                    if file.kind == LockKind::UvLock { Stage::Locked } else { Stage::Declared };
                Installer::UvProject(Project::new(
                    workspace,
                    selection.clone(),
                    stage,
                    &environment.packages,
                    markers,
                ))
            }
            None => Installer::Listed(List {
                file: Arc::clone(file),
                pins: file.pins.applying(markers),
            }),
        };
        let python = Some(environment.installation.prefix.join("bin/python"));
        Self { installer, python, ..Self::on(base) }
    }

    /// Writes commands so that they change this environment, and the change lasts.
    pub fn for_environment(system: &System, environment: &Environment) -> Self {
        // Without its project's files, the commands can still change the environment itself.
        let project = ProjectFile::of_environment(system, environment, None).unwrap_or_default();
        Self::for_project_environment(system, environment, project.as_ref())
    }

    /// As [`Self::for_environment`], where its project is already known.
    pub fn for_project_environment(
        system: &System,
        environment: &Environment,
        project: Option<&ProjectFile>,
    ) -> Self {
        let Environment { installation, packages, conda, .. } = environment;
        let Installation { prefix, interpreter, made_by_uv, .. } = installation;
        let synced = project.filter(|project| project.is_synced_by_uv()).and_then(|project| {
            let (selection, stage) = (project.selection.clone(), Stage::Installed(prefix.clone()));
            Some(Project::new(
                project.file.workspace.clone()?,
                selection,
                stage,
                packages,
                &markers_of(environment),
            ))
        });
        let installed_by =
            |origin| packages.iter().filter(|package| package.origin == origin).count();
        let uses_uv = installed_by(Origin::Uv) > installed_by(Origin::Pip)
            || (*made_by_uv && packages.get("pip").is_none());
        Self {
            installer: match synced {
                Some(project) => Installer::UvProject(project),
                None if uses_uv => Installer::Uv,
                None => Installer::Pip,
            },
            python: interpreter.as_ref().map(|interpreter| interpreter.path.clone()),
            conda: (!conda.is_empty())
                .then(|| (CondaManager::of(&system.source, prefix), prefix.clone())),
            fix_arguments: system.is_live().then(|| vec![prefix.into()]),
            ..Self::on(system)
        }
    }

    pub fn for_project(&self, project: Project) -> Self {
        Self { installer: Installer::UvProject(project), ..self.clone() }
    }

    /// Adds the options with which the stack was judged.
    pub fn judged_with(mut self, options: impl IntoIterator<Item = OsString>) -> Self {
        self.fix_arguments =
            self.fix_arguments.map(|subject| subject.into_iter().chain(options).collect());
        self
    }

    pub(super) fn python(&self) -> &Path {
        self.python.as_deref().unwrap_or("python".as_ref())
    }
}
