//! Finds the environments and programs to check in an image, whether or not its command uses them.

use std::path::PathBuf;

use itertools::Itertools;

use super::access;
use super::package_folders::{MANAGED_VENVS, PackageFolders};
use super::programs::ImagePrograms;
use crate::checks::image::cannot_start;
use crate::checks::{Check, Finding};
use crate::cli::commands::{env, program};
use crate::error::Result;
use crate::native::program::UnusableProgram;
use crate::python::inspect::Inspector;
use crate::python::{PythonInstall, find_installations, is_python_name};
use crate::source::image::Image;
use crate::source::{System, paths};
use crate::stack::survey::image_command::{CommandAnalysis, Launch, LoadOutcome};
use crate::stack::survey::interpreter;
use crate::stack::world::World;

#[derive(Debug, Default)]
pub struct Contents {
    pub environments: Vec<World>,
    pub programs: Vec<World>,
    /// The faults that keep an environment or a program from running at all.
    pub faults: Vec<Finding>,
    /// The files that could not be checked in the folders that `--program` names.
    pub unusable: Vec<UnusableProgram>,
    /// The checks that were skipped, with the reasons.
    pub skipped: Vec<(Check, String)>,
}

/// Whether the image's command uses an environment.
#[derive(Clone, Copy)]
enum Usage<'a> {
    Launched(&'a Launch),
    /// The command mentions the environment, or would find it through `PATH` or a project tool.
    Likely,
    Unknown,
}

impl Contents {
    pub fn from_paths(
        image: &Image,
        environments: &[PathBuf],
        programs: &[PathBuf],
    ) -> Result<Self> {
        let (inspector, mut contents) = (Inspector::new(image.system.clone()), Self::default());
        for path in environments {
            let as_root = env::open(&Inspector::new(image.as_root.clone()), Some(path))?;
            let world = match contents.report_unreadable(image, &as_root, Usage::Likely) {
                true => as_root,
                false => env::open(&inspector, Some(path))?,
            };
            contents.environments.push(world);
        }
        for path in programs {
            let found = program::Programs::open(&inspector, path)?;
            contents.programs.extend(found.worlds);
            contents.unusable.extend(found.unusable);
        }
        Ok(contents)
    }

    pub fn find(image: &Image, command: &CommandAnalysis) -> Result<Self> {
        let root = &image.as_root;
        let find = |path: &PathBuf| PythonInstall::find(root, Some(path)).ok();
        let launched = command.launches.iter().filter(|it| is_python_name(&it.path));
        let launched = launched.unique_by(|it| &it.path);
        let launched = launched.filter_map(|it| Some((find(&it.path)?, it))).collect_vec();
        let named = command.mentioned.iter().filter(|it| is_python_name(it)).cloned();
        let on_path = ["python", "python3"].iter().filter_map(|name| root.which(name));
        let likely = named.chain(on_path).filter_map(|it| find(&it));
        let used = launched.iter().map(|(it, _)| it.clone()).chain(likely).collect_vec();
        let usage = |PythonInstall { prefix, version, .. }: &PythonInstall| {
            let is_project_venv = paths::parent(prefix).ends_with(MANAGED_VENVS)
                || prefix.starts_with(&root.working_dir);
            match launched.iter().find(|(it, _)| it.prefix == *prefix && it.version == *version) {
                Some((_, launch)) => Usage::Launched(launch),
                None if used.iter().any(|it| it.prefix == *prefix) => Usage::Likely,
                None if is_project_venv && command.uses_project_environment => Usage::Likely,
                None => Usage::Unknown,
            }
        };
        let candidates = PackageFolders::find(root);
        let all = used.iter().cloned().chain(find_installations(root));
        let all = all.chain(candidates.environments.iter().filter_map(find));
        let key = |it: &PythonInstall| (root.source.canonicalize(&it.prefix).ok(), it.version);
        let all = all.unique_by(key).collect_vec();

        // Python imports from the script's folder or `WORKDIR`, so the first Python gets both.
        let is_imported =
            |it: &PathBuf| *it == root.working_dir || command.script_folders.contains(it);
        let (imported, unimported): (Vec<_>, Vec<_>) =
            candidates.loose.into_iter().partition(is_imported);
        let main = all.iter().position(|it| it.executable().is_some());
        let mut contents = Self::from_programs(ImagePrograms::find(image, command)?, &image.user.0);
        for (position, runtime) in all.iter().enumerate().filter(|(_, it)| it.interpreter.is_some())
        {
            let folders = if Some(position) == main { &imported[..] } else { &[] };
            contents.add_environment(image, runtime, folders, usage(runtime))?;
        }
        let bare = all.iter().filter_map(|it| it.bare_site.clone());
        for folder in bare.chain(unimported).chain(imported.into_iter().filter(|_| main.is_none()))
        {
            let is_seen = |world: &World| world.installed().import_path.contains(&folder);
            if !contents.environments.iter().any(is_seen) {
                contents.add_loose(image, main.map(|position| &all[position]), folder)?;
            }
        }
        Ok(contents)
    }

    /// Returns whether there is nothing to check, so that a pass would be meaningless.
    pub fn is_empty(&self) -> bool {
        self.programs.is_empty() && self.environments.iter().all(|it| it.installed().is_empty())
    }

    fn from_programs(programs: ImagePrograms, user: &str) -> Self {
        let ImagePrograms { worlds, blocked, unusable } = programs;
        let unread = |UnusableProgram { path, reason }| {
            (Check::Files, format!("could not read {} ({reason})", path.display()))
        };
        Self {
            programs: worlds,
            faults: blocked.iter().map(|it| cannot_start::failed_command(it, user)).collect(),
            skipped: unusable.into_iter().map(unread).collect(),
            ..Self::default()
        }
    }

    /// Adds the environment of `runtime`, with `folders` on its import path.
    fn add_environment(
        &mut self,
        image: &Image,
        runtime: &PythonInstall,
        folders: &[PathBuf],
        usage: Usage,
    ) -> Result<()> {
        let python_path = image.as_root.variables.paths("PYTHONPATH");
        // An image with no shell may use a venv's packages alone, under a Python of its own.
        if runtime.executable().is_none()
            && python_path.iter().any(|folder| folder.starts_with(&runtime.prefix))
        {
            return Ok(());
        }
        let open = |system: &System| {
            let system = match usage {
                Usage::Launched(launch) => launch.applied_to(system),
                Usage::Likely | Usage::Unknown => system.clone(),
            };
            let interpreter = runtime.interpreter.as_ref();
            let found =
                interpreter.and_then(|it| PythonInstall::find(&system, Some(&it.path)).ok());
            open_with_folders(&system, folders, found.unwrap_or_else(|| runtime.clone()))
        };
        let as_root = open(&image.as_root)?;
        let world = match image.is_run_by_root() || self.report_unreadable(image, &as_root, usage) {
            true => as_root,
            false => open(&image.system)?,
        };

        // An empty system Python is checked only if it makes the image's command fail.
        let environment = world.installed();
        let inspector = || Inspector::new(world.base().clone());
        let fails_command = matches!(usage, Usage::Launched(launch)
            if matches!(launch.load_outcome, LoadOutcome::Fails(_))
                || interpreter::find_error(&inspector(), &environment.installation).is_some());
        let has_contents = !environment.packages.is_empty() || !environment.files.is_empty();
        if runtime.is_virtual || has_contents || fails_command {
            self.environments.push(world);
        }
        Ok(())
    }

    /// Returns whether the image's user cannot read part of an environment, and records that if so.
    fn report_unreadable(&mut self, image: &Image, as_root: &World, usage: Usage) -> bool {
        let Some(denied) = access::first_unreadable(image, as_root.installed()) else {
            return false;
        };
        let (prefix, user) = (&as_root.installed().installation.prefix, &image.user.0);
        if let Usage::Unknown = usage {
            let (prefix, denied) = (prefix.display(), denied.display());
            let reason =
                format!("{prefix} was checked as root, since {user} may not read {denied}");
            self.skipped.push((Check::Files, reason));
        } else {
            self.faults.push(cannot_start::unreadable_environment(prefix, &denied, user));
        }
        true
    }

    /// Adds a folder that is on no known import path, if it has native code. The application is
    /// assumed to add the folder to the import path of the `main` Python.
    fn add_loose(
        &mut self,
        image: &Image,
        main: Option<&PythonInstall>,
        folder: PathBuf,
    ) -> Result<()> {
        let inspector = Inspector::new(image.as_root.clone());
        let alone = World::new(&inspector, PythonInstall::from_bare_site(folder.clone()))?;
        if !alone.installed().files.is_empty() {
            let on_top = |python| open_with_folders(&image.as_root, &[folder], python);
            self.environments.push(main.cloned().map_or(Ok(alone), on_top)?);
        }
        Ok(())
    }
}

/// Opens the environment of `python`, with `folders` prepended to `PYTHONPATH`.
fn open_with_folders(system: &System, folders: &[PathBuf], python: PythonInstall) -> Result<World> {
    let mut system = system.clone();
    if !folders.is_empty() {
        let all = folders.iter().cloned().chain(system.variables.paths("PYTHONPATH"));
        system.variables.set("PYTHONPATH", std::env::join_paths(all).ok());
    }
    World::new(&Inspector::new(system), python)
}
