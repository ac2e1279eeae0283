//! Finds what there is to check in an image: what it starts, and every environment beside that.

use std::path::PathBuf;

use itertools::Itertools;

use super::access;
use super::marks::{MANAGED_VENVS, Marks};
use super::programs::Programs;
use crate::checks::image::start;
use crate::checks::{Check, Finding};
use crate::cli::commands::{env, program};
use crate::error::Result;
use crate::native::program::Unusable;
use crate::python::inspect::Inspector;
use crate::python::{Installation, every_installation, is_python_name};
use crate::source::image::Image;
use crate::source::{System, paths};
use crate::stack::survey::interpreter;
use crate::stack::survey::start::{Launch, Loading, Start};
use crate::stack::world::World;

#[derive(Debug, Default)]
pub struct Contents {
    pub environments: Vec<World>,
    pub programs: Vec<World>,
    /// What keeps an environment or a program from being run at all.
    pub faults: Vec<Finding>,
    /// Files in the folders that `--program` names.
    pub unusable: Vec<Unusable>,
    /// What was left out, with the reason.
    pub skipped: Vec<(Check, String)>,
}

/// How the image comes to use an environment.
#[derive(Clone, Copy)]
enum Use<'a> {
    Launched(&'a Launch),
    /// The command names it, or `PATH` or a project's tool leads to it.
    Likely,
    Unknown,
}

impl Contents {
    pub fn named(image: &Image, environments: &[PathBuf], programs: &[PathBuf]) -> Result<Self> {
        let (inspector, mut contents) = (Inspector::new(image.system.clone()), Self::default());
        for path in environments {
            let as_root = env::open(&Inspector::new(image.whole.clone()), Some(path))?;
            let world = match contents.is_closed(image, &as_root, Use::Likely) {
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

    pub fn find(image: &Image, start: &Start) -> Result<Self> {
        let whole = &image.whole;
        let find = |path: &PathBuf| Installation::find(whole, Some(path)).ok();
        let launched = start.launches.iter().filter(|it| is_python_name(&it.path));
        let launched = launched
            .unique_by(|it| &it.path)
            .filter_map(|it| Some((find(&it.path)?, it)))
            .collect_vec();
        let named = start.mentioned.iter().filter(|it| is_python_name(it)).cloned();
        let on_path = ["python", "python3"].iter().filter_map(|name| whole.which(name));
        let likely = named.chain(on_path).filter_map(|it| find(&it));
        let used = launched.iter().map(|(it, _)| it.clone()).chain(likely).collect_vec();
        let use_of = |Installation { prefix, version, .. }: &Installation| {
            let is_projects = paths::folder_of(prefix).ends_with(MANAGED_VENVS)
                || prefix.starts_with(&whole.working_dir);
            match launched.iter().find(|(it, _)| it.prefix == *prefix && it.version == *version) {
                Some((_, launch)) => Use::Launched(launch),
                None if used.iter().any(|it| it.prefix == *prefix) => Use::Likely,
                None if is_projects && start.uses_project_environment => Use::Likely,
                None => Use::Unknown,
            }
        };
        let marks = Marks::in_tree(whole);
        let all = used
            .iter()
            .cloned()
            .chain(every_installation(whole))
            .chain(marks.environments.iter().filter_map(find));
        let all = all
            .unique_by(|it| (whole.source.canonicalize(&it.prefix).ok(), it.version))
            .collect_vec();

        // Python imports from its script's folder or the working one, so those go with the first Python.
        let is_imported = |folder: &PathBuf| {
            *folder == whole.working_dir || start.script_folders.contains(folder)
        };
        let (imported, apart): (Vec<_>, Vec<_>) = marks.loose.into_iter().partition(is_imported);
        let main = all.iter().position(|it| it.executable().is_some());
        let mut contents = Self::of_programs(Programs::find(image, start)?, &image.user.0);
        for (position, runtime) in all.iter().enumerate().filter(|(_, it)| it.interpreter.is_some())
        {
            let folders = if Some(position) == main { &imported[..] } else { &[] };
            contents.add(image, runtime, folders, use_of(runtime))?;
        }
        let bare = all.iter().filter_map(|it| it.bare_site.clone());
        for folder in bare.chain(apart).chain(imported.into_iter().filter(|_| main.is_none())) {
            let is_seen = |world: &World| world.installed().import_path.contains(&folder);
            if !contents.environments.iter().any(is_seen) {
                contents.add_loose(image, main.map(|position| &all[position]), folder)?;
            }
        }
        Ok(contents)
    }

    /// Whether a pass would say nothing.
    pub fn is_empty(&self) -> bool {
        self.programs.is_empty() && self.environments.iter().all(|it| it.installed().is_empty())
    }

    fn of_programs(Programs { worlds, blocked, unusable }: Programs, user: &str) -> Self {
        let unread = |Unusable { path, flaw }| {
            (Check::Files, format!("could not read {} ({flaw})", path.display()))
        };
        Self {
            programs: worlds,
            faults: blocked.iter().map(|it| start::cannot_start(it, user)).collect(),
            skipped: unusable.into_iter().map(unread).collect(),
            ..Self::default()
        }
    }

    /// `folders` are put on its import path.
    fn add(
        &mut self,
        image: &Image,
        runtime: &Installation,
        folders: &[PathBuf],
        usage: Use,
    ) -> Result<()> {
        let python_path = image.whole.variables.paths("PYTHONPATH");
        // An image with no shell may use a venv's packages alone, under a Python of its own.
        if runtime.executable().is_none()
            && python_path.iter().any(|folder| folder.starts_with(&runtime.prefix))
        {
            return Ok(());
        }
        let open = |system: &System| {
            let system = match usage {
                Use::Launched(launch) => launch.applied_to(system),
                Use::Likely | Use::Unknown => system.clone(),
            };
            let as_seen = runtime
                .interpreter
                .as_ref()
                .and_then(|it| Installation::find(&system, Some(&it.path)).ok());
            World::new(
                &Inspector::new(importing(&system, folders)),
                as_seen.unwrap_or_else(|| runtime.clone()),
            )
        };
        let as_root = open(&image.whole)?;
        let world = match image.is_run_by_root() || self.is_closed(image, &as_root, usage) {
            true => as_root,
            false => open(&image.system)?,
        };

        // A system's Python with nothing in it is no stack, and matters only if it fails the command.
        let environment = world.installed();
        let fails_command = matches!(usage, Use::Launched(launch)
            if matches!(launch.loading, Loading::Fails(_))
                || interpreter::defect(&Inspector::new(world.base().clone()), &environment.installation).is_some());
        let has_contents = !environment.packages.is_empty() || !environment.files.is_empty();
        if runtime.is_virtual || has_contents || fails_command {
            self.environments.push(world);
        }
        Ok(())
    }

    /// Whether the image's user may not read a part of an environment, which is then reported.
    fn is_closed(&mut self, image: &Image, as_root: &World, usage: Use) -> bool {
        let Some(closed) = access::first_closed(image, as_root.installed()) else { return false };
        let (prefix, user) = (&as_root.installed().installation.prefix, &image.user.0);
        match usage {
            Use::Launched(_) | Use::Likely => {
                self.faults.push(start::closed_environment(prefix, &closed, user))
            }
            Use::Unknown => self.skipped.push((
                Check::Files,
                format!(
                    "{} was checked as root, since {user} may not read {}",
                    prefix.display(),
                    closed.display()
                ),
            )),
        }
        true
    }

    /// A folder that no Python is known to import from counts if it has native code. It is judged on
    /// top of the main Python, which the program's own code is then taken to add it to.
    fn add_loose(
        &mut self,
        image: &Image,
        main: Option<&Installation>,
        folder: PathBuf,
    ) -> Result<()> {
        let alone =
            World::new(&Inspector::new(image.whole.clone()), Installation::bare(folder.clone()))?;
        if !alone.installed().files.is_empty() {
            let on_top = |runtime: &Installation| {
                World::new(&Inspector::new(importing(&image.whole, &[folder])), runtime.clone())
            };
            self.environments.push(main.map_or(Ok(alone), on_top)?);
        }
        Ok(())
    }
}

fn importing(system: &System, folders: &[PathBuf]) -> System {
    let mut system = system.clone();
    if !folders.is_empty() {
        let all = folders.iter().cloned().chain(system.variables.paths("PYTHONPATH"));
        system.variables.set("PYTHONPATH", std::env::join_paths(all).ok());
    }
    system
}
