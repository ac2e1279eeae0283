//! The things that a policy lists, and how each kind is checked.

use std::path::{Path, PathBuf};

use super::targets::NamedTarget;
use super::wheel::Wheel;
use crate::checks::Check;
use crate::cli::commands::env::{self, Job};
use crate::cli::commands::image::{UnpackedImage, reading};
use crate::cli::commands::installed::InstalledStack;
use crate::cli::commands::lock::{InstallOptions, LockedStack};
use crate::cli::commands::pending::DEFAULT_TIMEOUT;
use crate::cli::commands::program::Programs;
use crate::cli::policy::{ImageEntry, LockEntry, Policy, WheelEntry};
use crate::error::{Error, Result};
use crate::packaging::{self, Indexes};
use crate::python::inspect::Inspector;
use crate::report::{Audience, Report};
use crate::source::image::{Image, Selection, is_reference};
use crate::source::{Location, System, paths};
use crate::stack::survey::SurveyOptions;

/// An environment, a program, a wheel, an image or a lock, as a policy lists it.
#[derive(Debug)]
pub(super) struct Subject<'a> {
    path: PathBuf,
    kind: Kind<'a>,
    /// The line of the policy that lists it.
    pub anchor: Location,
}

#[derive(Debug, Clone, Copy)]
enum Kind<'a> {
    Environment,
    Program,
    Wheel(&'a WheelEntry),
    Image(&'a ImageEntry),
    Lock(&'a LockEntry),
}

/// A [`Subject`] that has been read, and can be judged against any number of machines.
#[derive(Debug)]
pub(super) enum Stack {
    Environment(InstalledStack),
    Program(Programs),
    Wheel(Wheel),
    Image(Box<UnpackedImage>),
    Lock(Box<LockedStack>),
}

impl<'a> Subject<'a> {
    pub(super) fn all_in(policy: &'a Policy) -> Result<Vec<Self>> {
        let mut subjects = Vec::new();
        let mut add = |paths: Vec<PathBuf>, kind, anchor: Location| {
            let subject = |path| Self { path, kind, anchor: anchor.clone() };
            subjects.extend(paths.into_iter().map(subject));
        };
        for entry in &policy.document.environments {
            add(policy.expand(entry, entry.get_ref())?, Kind::Environment, policy.location(entry));
        }
        for entry in &policy.document.programs {
            add(policy.expand(entry, entry.get_ref())?, Kind::Program, policy.location(entry));
        }
        for entry in &policy.document.wheels {
            let wheel = &entry.get_ref().0;
            add(policy.expand(entry, &wheel.path)?, Kind::Wheel(wheel), policy.location(entry));
        }
        for entry in &policy.document.images {
            let image = &entry.get_ref().0;
            let paths = if is_reference(&image.path) {
                vec![image.path.clone()]
            } else {
                policy.expand(entry, &image.path)?
            };
            add(paths, Kind::Image(image), policy.location(entry));
        }
        for entry in &policy.document.locks {
            let lock = &entry.get_ref().0;
            add(policy.expand(entry, &lock.path)?, Kind::Lock(lock), policy.location(entry));
        }
        if subjects.is_empty() {
            let reason = "it lists nothing to check; add `environments`, `locks`, `programs`, `wheels` or `images`";
            return Err(Error::invalid(&policy.path, reason));
        }
        Ok(subjects)
    }

    /// Its path, with whatever tells it from another entry for the same file.
    pub(super) fn name(&self) -> String {
        let qualifiers = match self.kind {
            Kind::Environment | Kind::Program => Vec::new(),
            Kind::Wheel(wheel) => Vec::from_iter(wheel.environment.as_deref().map(paths::text)),
            Kind::Image(image) => image.tag.iter().chain(&image.platform).cloned().collect(),
            Kind::Lock(lock) => {
                let python = lock.python.map(|python| format!("Python {python}"));
                let platform = lock.platform.map(|platform| platform.to_string());
                let base = lock.root.as_deref().or(lock.image.as_deref()).map(paths::text);
                let parts = lock.extras.iter().chain(&lock.groups).cloned();
                [python, platform, base].into_iter().flatten().chain(parts).collect()
            }
        };
        match qualifiers.join(", ") {
            none if none.is_empty() => paths::text(&self.path),
            qualifiers => format!("{} ({qualifiers})", self.path.display()),
        }
    }

    /// Whether the policy's `entries` apply to it.
    pub(super) fn has_entry_points(&self) -> bool {
        !matches!(self.kind, Kind::Program | Kind::Wheel(_))
    }

    /// Whether `require` can ask this check of it. The rest of a wheel's wait for its installation.
    pub(super) fn owes(&self, check: Check) -> bool {
        match (self.kind, check) {
            (Kind::Wheel(_), Check::Requirements | Check::DriverSymbols | Check::Interpreter) => {
                false
            }
            // Even in an environment, those of a requirement that is not installed are left out.
            (Kind::Wheel(wheel), Check::Symbols) => wheel.environment.is_none(),
            _ => true,
        }
    }

    pub(super) fn open(&self, policy: &Policy, indexes: &Indexes) -> Result<Stack> {
        Ok(match self.kind {
            Kind::Environment => Stack::Environment(InstalledStack::open(
                &Inspector::new(System::open(None)?),
                Some(&self.path),
            )?),
            Kind::Program => Stack::Program(Programs::open(
                &Inspector::new(System::open(None)?),
                &Path::new(".").join(&self.path),
            )?),
            Kind::Wheel(entry) => {
                let environment = entry.environment.as_deref().map(|path| policy.resolve(path));
                Stack::Wheel(Wheel::open(&self.path, environment.as_deref())?)
            }
            Kind::Image(ImageEntry { tag, platform, environments, programs, .. }) => {
                let selection = Selection { tag: tag.clone(), platform: platform.clone() };
                let image = Image::open(
                    &self.path,
                    &selection,
                    &reading(indexes.offline, DEFAULT_TIMEOUT),
                )?;
                Stack::Image(UnpackedImage::new(&self.path, image, environments, programs)?.into())
            }
            Kind::Lock(entry) => {
                let resolve = |path: &Option<PathBuf>| path.as_deref().map(|it| policy.resolve(it));
                let options = InstallOptions {
                    python: entry.python,
                    platform: entry.platform,
                    selection: packaging::Selection {
                        extra: entry.extras.clone(),
                        group: entry.groups.clone(),
                        members: Vec::new(),
                    },
                    frozen: entry.frozen,
                    root: resolve(&entry.root),
                    image: entry
                        .image
                        .clone()
                        .filter(|it| is_reference(it))
                        .or(resolve(&entry.image)),
                    timeout: None,
                };
                Stack::Lock(LockedStack::open(&self.path, &options, indexes)?.into())
            }
        })
    }
}

impl Stack {
    /// Whether it has to be opened again for each target.
    pub(super) fn depends_on_driver(&self) -> bool {
        matches!(self, Self::Lock(lock) if lock.depends_on_driver())
    }

    pub(super) fn check(
        &self,
        target: &NamedTarget,
        options: &SurveyOptions,
        audience: &Audience,
    ) -> Result<Report> {
        let job = Job::against(&target.machine, options, audience);
        let on_target = Job {
            machine: job.machine.filter(|_| !target.is_host),
            expect_gpus: target.machine.expect_gpus,
            ..job
        };
        match self {
            Self::Environment(stack) => {
                let mut report = env::check(&stack.world, &on_target, &stack.shell())?;
                stack.describe(&mut report);
                Ok(report)
            }
            Self::Program(programs) => programs.check(&on_target),
            Self::Wheel(wheel) => wheel.check(&job),
            Self::Lock(lock) => lock.check(&job),
            Self::Image(image) => image.check(&target.machine, options, audience),
        }
    }
}
