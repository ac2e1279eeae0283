//! The inputs that a policy lists, and how each kind of input is opened and checked.

use std::path::{Path, PathBuf};

use super::targets::NamedTarget;
use super::wheel::Wheel;
use crate::checks::Check;
use crate::cli::commands::checker::Checker;
use crate::cli::commands::image::{UnpackedImage, open_image};
use crate::cli::commands::install_options::InstallOptions;
use crate::cli::commands::installed::InstalledStack;
use crate::cli::commands::locked::LockedStack;
use crate::cli::commands::program::Programs;
use crate::cli::policy::{ImageEntry, LockEntry, Policy, WheelEntry};
use crate::error::{Error, Result};
use crate::packaging::{self, IndexArgs};
use crate::python::inspect::Inspector;
use crate::report::{Report, ReportOptions};
use crate::source::image::{ImageSelection, is_reference};
use crate::source::{Location, System, paths};
use crate::stack::survey::SurveyOptions;

/// An environment, a program, a wheel, an image or a lock, as a policy lists it.
#[derive(Debug)]
pub(super) struct Input<'a> {
    path: PathBuf,
    kind: Kind<'a>,
    /// The line of the policy that lists this input.
    pub location: Location,
}

#[derive(Debug, Clone, Copy)]
enum Kind<'a> {
    Environment,
    Program,
    Wheel(&'a WheelEntry),
    Image(&'a ImageEntry),
    Lock(&'a LockEntry),
}

/// An [`Input`] that has been read, and can be checked against any number of machines.
#[derive(Debug)]
pub(super) enum Loaded {
    Environment(InstalledStack),
    Program(Programs),
    Wheel(Wheel),
    Image(Box<UnpackedImage>),
    Lock(Box<LockedStack>),
}

impl<'a> Input<'a> {
    pub(super) fn from_policy(policy: &'a Policy) -> Result<Vec<Self>> {
        let mut inputs = Vec::new();
        let mut add = |paths: Vec<PathBuf>, kind, location: Location| {
            let input = |path| Self { path, kind, location: location.clone() };
            inputs.extend(paths.into_iter().map(input));
        };
        for entry in &policy.document.environments {
            add(policy.glob(entry, entry.get_ref())?, Kind::Environment, policy.location(entry));
        }
        for entry in &policy.document.programs {
            add(policy.glob(entry, entry.get_ref())?, Kind::Program, policy.location(entry));
        }
        for entry in &policy.document.wheels {
            let wheel = &entry.get_ref().0;
            add(policy.glob(entry, &wheel.path)?, Kind::Wheel(wheel), policy.location(entry));
        }
        for entry in &policy.document.images {
            let image = &entry.get_ref().0;
            let paths = match is_reference(&image.path) {
                true => vec![image.path.clone()],
                false => policy.glob(entry, &image.path)?,
            };
            add(paths, Kind::Image(image), policy.location(entry));
        }
        for entry in &policy.document.locks {
            let lock = &entry.get_ref().0;
            add(policy.glob(entry, &lock.path)?, Kind::Lock(lock), policy.location(entry));
        }
        if inputs.is_empty() {
            let reason = "it lists nothing to check; add `environments`, `locks`, `programs`, `wheels` or `images`";
            return Err(Error::invalid(&policy.path, reason));
        }
        Ok(inputs)
    }

    /// Returns the path, with the settings that distinguish two entries for the same file.
    pub(super) fn name(&self) -> String {
        let qualifiers = match self.kind {
            Kind::Environment | Kind::Program => Vec::new(),
            Kind::Wheel(wheel) => Vec::from_iter(wheel.environment.as_deref().map(paths::text)),
            Kind::Image(image) => image.tag.iter().chain(&image.platform).cloned().collect(),
            Kind::Lock(lock) => {
                let python = lock.python.map(|python| format!("Python {python}"));
                let platform = lock.platform.map(|platform| platform.to_string());
                let base = lock.root.as_deref().or(lock.image.as_deref()).map(paths::text);
                let selected = lock.extras.iter().chain(&lock.groups).cloned();
                [python, platform, base].into_iter().flatten().chain(selected).collect()
            }
        };
        match qualifiers.join(", ") {
            joined if joined.is_empty() => paths::text(&self.path),
            joined => format!("{} ({joined})", self.path.display()),
        }
    }

    /// Returns whether the policy's `entries` apply to this input.
    pub(super) fn supports_entry_modules(&self) -> bool {
        !matches!(self.kind, Kind::Program | Kind::Wheel(_))
    }

    /// Returns whether `require` applies to `check`. Some checks need a wheel to be installed.
    pub(super) fn supports(&self, check: Check) -> bool {
        let Kind::Wheel(wheel) = self.kind else { return true };
        match check {
            Check::Requirements | Check::DriverSymbols | Check::Interpreter => false,
            // With an environment, the symbols of dependencies that it lacks are still skipped.
            Check::Symbols => wheel.environment.is_none(),
            _ => true,
        }
    }

    pub(super) fn open(&self, policy: &Policy, indexes: &IndexArgs) -> Result<Loaded> {
        let (path, inspector) = (&self.path, || System::open(None).map(Inspector::new));
        Ok(match self.kind {
            Kind::Environment => {
                Loaded::Environment(InstalledStack::open(&inspector()?, Some(path))?)
            }
            Kind::Program => {
                Loaded::Program(Programs::open(&inspector()?, &Path::new(".").join(path))?)
            }
            Kind::Wheel(entry) => {
                let environment = entry.environment.as_deref().map(|path| policy.resolve(path));
                Loaded::Wheel(Wheel::open(path, environment.as_deref())?)
            }
            Kind::Image(ImageEntry { tag, platform, environments, programs, .. }) => {
                let selection = ImageSelection { tag: tag.clone(), platform: platform.clone() };
                let image = open_image(path, &selection, indexes.offline, None)?;
                Loaded::Image(UnpackedImage::new(path, image, environments, programs)?.into())
            }
            Kind::Lock(entry) => {
                let resolve = |path: &Option<PathBuf>| path.as_deref().map(|it| policy.resolve(it));
                let reference = entry.image.clone().filter(|it| is_reference(it));
                let options = InstallOptions {
                    python: entry.python,
                    platform: entry.platform,
                    selection: packaging::InstallSelection {
                        extra: entry.extras.clone(),
                        group: entry.groups.clone(),
                        members: Vec::new(),
                    },
                    frozen: entry.frozen,
                    root: resolve(&entry.root),
                    image: reference.or(resolve(&entry.image)),
                    timeout: None,
                };
                Loaded::Lock(LockedStack::open(path, &[], &options, indexes)?.into())
            }
        })
    }
}

impl Loaded {
    /// Returns whether the input must be opened again for each target's driver.
    pub(super) fn depends_on_driver(&self) -> bool {
        matches!(self, Self::Lock(lock) if lock.depends_on_driver())
    }

    pub(super) fn check(
        &self,
        target: &NamedTarget,
        options: &SurveyOptions,
        audience: &ReportOptions,
    ) -> Result<Report> {
        let checker = Checker::against(&target.machine, options, audience);
        // Wheels, locks and images are never checked by probing, even if the target is this host.
        let probing = checker.probe_host_if(target.is_host);
        match self {
            Self::Environment(stack) => Ok(probing.check_installed("env", stack)?.0),
            Self::Program(programs) => programs.check(&probing),
            Self::Wheel(wheel) => wheel.check(&checker),
            Self::Lock(lock) => Ok(lock.check("lock", &checker)?.0),
            Self::Image(image) => image.check(&target.machine, options, audience),
        }
    }
}
