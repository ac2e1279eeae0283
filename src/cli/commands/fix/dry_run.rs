//! Resolves the files that a plan would leave, without touching the user's own.

use itertools::Itertools;

use super::subject::Subject;
use crate::checks::Step;
use crate::error::Result;
use crate::fix::shell::{Action, Installer, Shell};
use crate::fix::{Market, Plan, Stack, Trial};
use crate::packaging::{
    Choice, LockChange, LockFile, LockKind, Locked, Resolver, Revision, Selection, edits_of,
};
use crate::python::inspect::PackageId;
use crate::source::Edit;

#[derive(Debug)]
pub struct DryRun<'a> {
    subject: &'a Subject,
    file: &'a LockFile,
    selection: &'a Selection,
    resolver: &'a Resolver<'a>,
    market: &'a Market<'a>,
}

/// What came of trying one plan.
#[derive(Debug)]
pub struct Attempt {
    /// How its steps have to be spelled.
    pub shell: Shell,
    pub edits: Vec<Edit>,
    /// What it changes in a `uv.lock`, for any platform and any extra.
    pub lock_changes: Vec<LockChange>,
    /// It holds a trial if the files give a sound stack that differs from the planned one.
    pub result: Result<Option<Trial>, Objection>,
}

/// Why a plan may not be applied.
#[derive(Debug)]
pub enum Objection {
    /// The files would not resolve, or not to a sound stack. Another plan may do better.
    Conflict(String),
    /// They could not be tried.
    NotTried(String),
}

impl<'a> DryRun<'a> {
    /// `None` for an environment that no file keeps.
    pub fn of(subject: &'a Subject, resolver: &'a Resolver, market: &'a Market) -> Option<Self> {
        let (file, selection) = subject.file()?;
        Some(Self { subject, file, selection, resolver, market })
    }

    /// The releases that uv would install with any change, since the environment is behind its project.
    pub fn unsynced(&self) -> Result<Vec<PackageId>> {
        let Subject::Installed(stack) = self.subject else { return Ok(Vec::new()) };
        // If it cannot be locked as it is, the attempt with the plan's edits will say why.
        let resolved = match self.resolver.resolve(self.file, self.selection, Revision::Current)? {
            Ok(resolved) => Ok(resolved),
            Err(_) => self.resolver.resolve(self.file, self.selection, Revision::Frozen)?,
        };
        let packages = resolved.map_err(|failure| failure.about(&self.file.path))?.packages;
        let wheels = packages.into_iter().filter(|it| matches!(it.choice, Choice::Wheel { .. }));
        Ok(wheels
            .filter(|it| !it.has_version_in(&stack.world.installed().packages))
            .filter(|it| !self.is_editable(it))
            .map(|it| it.id)
            .collect())
    }

    /// A release that suits this Python may not suit an older one that a project supports. If the plan
    /// conflicts, it is tried again with its releases pinned for this Python alone.
    pub fn attempt(
        &self,
        stack: &Stack,
        trial: &Trial,
        steps: &[Step],
        shell: &Shell,
    ) -> Result<Attempt> {
        let attempt = self.attempt_as(stack, trial, steps, shell.clone())?;
        let python = stack.environment.installation.version;
        if let (Err(Objection::Conflict(_)), Installer::UvProject(project), Some(python)) =
            (&attempt.result, &shell.installer, python)
            && self.file.kind == LockKind::UvLock
        {
            let mut project = project.clone();
            project.only_where = Some(format!(" python_version == \"{}\"", python.major_minor()));
            let narrower = self.attempt_as(stack, trial, steps, shell.for_project(project))?;
            if narrower.result.is_ok() {
                return Ok(narrower);
            }
        }
        Ok(attempt)
    }

    /// What `plan` does to the parts of a project that were not checked.
    pub fn side_effects(&self, plan: &Plan, lock_changes: &[LockChange]) -> Vec<String> {
        let is_listed = |name: &String| plan.changes.iter().any(|it| it.package == *name);
        let unlisted = lock_changes.iter().filter(|it| !is_listed(&it.package)).join(", ");
        let members = self.file.workspace.iter().flat_map(|it| &it.members);
        let others = members.flat_map(|member| member.pins.iter().map(|pin| &pin.section));
        let others = others.filter(|it| !self.selection.includes(it)).unique().join(", ");
        let effects = [
            (!unlisted.is_empty()).then(|| format!("these further changes to uv.lock: {unlisted}")),
            (!others.is_empty()).then(|| {
                format!(
                    "what the plan does to the project's {others}; `stackcheck lock` checks each"
                )
            }),
        ];
        effects.into_iter().flatten().collect()
    }

    /// The plan's `uv sync` leaves such a package alone, whatever the lock says of it.
    fn is_editable(&self, package: &Locked) -> bool {
        let Subject::Installed(stack) = self.subject else { return false };
        stack.world.installed().packages.get(&package.id.name).is_some_and(|it| it.is_editable())
    }

    fn attempt_as(
        &self,
        stack: &Stack,
        trial: &Trial,
        steps: &[Step],
        shell: Shell,
    ) -> Result<Attempt> {
        let (mut changes, mut is_manual) = (Vec::new(), false);
        // Writing a package's files again changes nothing that a file says.
        for step in steps.iter().filter(|step| step.changes_packages() && !step.is_reinstall()) {
            for action in shell.actions(step) {
                match action {
                    Action::Edit { changes: own, .. } => changes.extend(own),
                    Action::Manual(_) => is_manual = true,
                    Action::Run(..) => {}
                }
            }
        }
        let edits = edits_of(self.file, &changes)?;
        let mut lock_changes = Vec::new();
        let result = match is_manual {
            true => Err(Objection::NotTried(format!(
                "{} has to be edited by hand",
                self.file.path.display()
            ))),
            false => self.resolve(stack, trial, steps, &edits, &mut lock_changes)?,
        };
        Ok(Attempt { shell, edits, lock_changes, result })
    }

    fn resolve(
        &self,
        stack: &Stack,
        trial: &Trial,
        steps: &[Step],
        edits: &[Edit],
        lock_changes: &mut Vec<LockChange>,
    ) -> Result<Result<Option<Trial>, Objection>> {
        let along = steps.iter().flat_map(|step| match step {
            Step::Install(install) => &install.along[..],
            _ => &[],
        });
        let revision = Revision::Edited { edits, upgrades: &along.cloned().collect_vec() };
        let (is_project, path) = (self.file.workspace.is_some(), self.file.path.display());
        let mut packages = match self.resolver.resolve(self.file, self.selection, revision)? {
            Ok(resolved) => {
                *lock_changes = resolved.lock_changes;
                resolved.packages
            }
            // Offline, a release that uv has not seen before looks to it like one that does not exist.
            Err(failure) if failure.is_unsolvable() && !self.market.is_offline() => {
                let what = if is_project {
                    "lock the whole project".into()
                } else {
                    format!("resolve {path}")
                };
                return Ok(Err(Objection::Conflict(format!(
                    "uv cannot {what} with it: {}",
                    failure.reason()
                ))));
            }
            Err(failure) => {
                let reason =
                    format!("uv could not try it on a copy of {path}: {}", failure.reason());
                return Ok(Err(Objection::NotTried(reason)));
            }
        };
        packages.retain(|it| !self.is_editable(it));
        let is_installed = matches!(self.subject, Subject::Installed(_));
        // The report already says of these that they were not checked.
        if let Subject::Locked(stack) = self.subject {
            packages.retain(|it: &Locked| {
                matches!(it.choice, Choice::Wheel { .. }) || !stack.pending.lacks_wheel(&it.id.name)
            });
        }
        Ok(trial.with_packages(stack, self.market, packages, is_installed)?.map_err(|reason| {
            Objection::Conflict(format!(
                "{path} {reason}; see its other pins, sources and overrides"
            ))
        }))
    }
}

impl Objection {
    pub fn reason(&self) -> &str {
        let (Self::Conflict(reason) | Self::NotTried(reason)) = self;
        reason
    }
}
