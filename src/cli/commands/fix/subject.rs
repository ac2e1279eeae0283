//! What `fix` was pointed at: an environment, which may be a project's, or a file that is not installed.

use std::path::{Path, PathBuf};

use super::options::Options;
use crate::cli::commands::env::{self, Job};
use crate::cli::commands::installed::InstalledStack;
use crate::cli::commands::lock::LockedStack;
use crate::cli::commands::pending::install_target;
use crate::error::{Error, Result};
use crate::fix::shell::Shell;
use crate::packaging::{Indexes, InstallTarget, LockFile, Selection, markers_of, nearest_project};
use crate::python::inspect::Inspector;
use crate::report::Report;
use crate::source::{Source, System, paths};
use crate::stack::survey::Survey;
use crate::stack::world::World;

#[derive(Debug)]
pub enum Subject {
    Installed(Box<InstalledStack>),
    Locked(Box<LockedStack>),
}

impl Subject {
    pub fn open(options: &Options, indexes: &Indexes) -> Result<Self> {
        let (path, folder) = (options.path.as_deref(), &Self::path_in(options)?);
        let is_interpreter = |path: &Path| {
            paths::file_name(path).starts_with("python")
                && path.parent().is_some_and(|it| it.ends_with("bin"))
        };
        if options.install.describes_a_target() || (folder.is_file() && !is_interpreter(folder)) {
            return Self::locked(folder, options, indexes);
        }
        let inspector = Inspector::new(System::open(options.install.root.as_deref())?);
        let has_file = || {
            folder.is_dir()
                && !matches!(
                    LockFile::in_folder(&Source::Live, folder, &Selection::default()),
                    Ok(None)
                )
        };
        match InstalledStack::open(&inspector, path) {
            Ok(stack) if path.is_none() && is_a_bystander(&stack) => {
                Self::locked(folder, options, indexes)
            }
            Ok(stack) => Ok(Self::Installed(stack.into())),
            // A project that has no environment yet.
            Err(_) if has_file() => Self::locked(folder, options, indexes),
            Err(error) => Err(error),
        }
    }

    /// The path that the user named, or else the project in which they are working.
    pub fn path_in(options: &Options) -> Result<PathBuf> {
        let here = System::open(None)?;
        let above = nearest_project(&here).filter(|folder| *folder != here.working_dir);
        Ok(options.path.as_deref().or(above).unwrap_or(".".as_ref()).to_owned())
    }

    pub fn locked(path: &Path, options: &Options, indexes: &Indexes) -> Result<Self> {
        Ok(Self::Locked(LockedStack::open(path, &options.install, indexes)?.into()))
    }

    /// The same subject, as it is now.
    pub fn reopen(&self, options: &Options, indexes: &Indexes) -> Result<Self> {
        match self {
            Self::Installed(_) => {
                let inspector = Inspector::new(System::open(None)?);
                Ok(Self::Installed(
                    InstalledStack::open(&inspector, options.path.as_deref())?.into(),
                ))
            }
            Self::Locked(stack) => Self::locked(&stack.named, options, indexes),
        }
    }

    /// Its environment as it is now, if it has one.
    pub fn current_world(&self) -> Result<Option<World>> {
        let Self::Installed(stack) = self else { return Ok(None) };
        let installation = stack.world.installed().installation.clone();
        World::new(&Inspector::new(System::open(None)?), installation).map(Some)
    }

    pub fn world(&self) -> &World {
        match self {
            Self::Installed(stack) => &stack.world,
            Self::Locked(stack) => &stack.world,
        }
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Installed(stack) => stack.prefix(),
            Self::Locked(stack) => &stack.file.path,
        }
    }

    pub fn shell(&self) -> Shell {
        match self {
            Self::Installed(stack) => stack.shell(),
            Self::Locked(stack) => stack.shell(),
        }
    }

    pub fn target(&self) -> Result<InstallTarget> {
        match self {
            Self::Installed(stack) => install_target(&stack.world),
            Self::Locked(stack) => Ok(stack.pending.target),
        }
    }

    /// The file that a plan has to change for it to last, with the parts of it that count.
    pub fn file(&self) -> Option<(&LockFile, &Selection)> {
        match self {
            Self::Installed(stack) => {
                let project = stack.project.as_ref().filter(|it| it.is_synced_by_uv())?;
                Some((&project.file, &project.selection))
            }
            Self::Locked(stack) => Some((&stack.file, &stack.selection)),
        }
    }

    /// As `env` or `lock` would.
    pub fn check(&self, job: &Job) -> Result<(Report, Survey)> {
        let (report, survey) = match self {
            Self::Installed(stack) => {
                let (mut report, survey) = env::examine_installed(&stack.world, job)?;
                stack.describe(&mut report);
                (report.finish_for(job.audience, &stack.shell().judged_with(job.words())), survey)
            }
            Self::Locked(stack) => stack.examine(job)?,
        };
        Ok((Report { command: "fix", ..report }, survey))
    }

    /// A Python that the system's package manager keeps is broken by another installer's changes.
    pub fn refuse_unless_changeable(&self) -> Result<()> {
        let Self::Installed(stack) = self else { return Ok(()) };
        let (installation, base) = (&stack.world.installed().installation, stack.world.base());
        let marker = installation
            .library_name()
            .map(|name| installation.prefix.join("lib").join(name).join("EXTERNALLY-MANAGED"));
        let is_managed = !installation.is_virtual
            && (marker.is_some_and(|it| base.source.exists(it))
                || ["/", "/usr"].iter().any(|it| installation.prefix == **it));
        let is_synced = base.source.exists(installation.prefix.with_file_name("uv.lock"));
        if let Some(error) = stack.unread_project.as_ref().filter(|_| is_synced) {
            let reason =
                format!("the next `uv sync` would undo a plan that left its project out: {error}");
            return Err(Error::invalid(self.path(), reason));
        }
        let reason = if !base.is_live() {
            "--apply cannot change what is under --root"
        } else if is_managed {
            "the system manages this Python, so --apply leaves it alone; make a virtual environment"
        } else if installation.executable().is_none() {
            "it has no interpreter to install for"
        } else {
            return Ok(());
        };
        Err(Error::invalid(self.path(), reason))
    }
}

/// Whether it is only the Python on `PATH`, in the folder of a project that was not installed into it.
fn is_a_bystander(stack: &InstalledStack) -> bool {
    let (environment, variables) = (stack.world.installed(), &stack.world.base().variables);
    // conda's base environment is active in every shell of its users, whatever they work on.
    let is_base = variables.get("CONDA_DEFAULT_ENV") == Some("base".as_ref());
    let is_activated = variables.path("VIRTUAL_ENV").is_some()
        || (variables.path("CONDA_PREFIX").is_some() && !is_base);
    if stack.unread_project.is_some() {
        let folder = nearest_project(stack.world.base());
        let is_inside = folder.is_some_and(|it| stack.prefix().starts_with(it));
        return !(is_activated || is_inside || environment.installation.is_virtual);
    }
    let Some(project) = stack.project.as_ref().filter(|it| !it.owns_environment && !is_activated)
    else {
        return false;
    };
    let names_nothing =
        project.file.required_pins(&project.selection, &markers_of(environment)).is_empty();
    // A `pyproject.toml` may hold only the settings of tools, but any other file is there to be installed.
    !stack.unmet().is_empty() || (names_nothing && project.file.workspace.is_none())
}
