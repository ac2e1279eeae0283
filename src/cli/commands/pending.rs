//! An installation that has not been made: its wheels as summaries, and what has no wheel.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde::Serialize;
use serde_json::json;

use super::installed::InstalledStack;
use crate::checks::{Check, Code, Finding, Fix, Skipped};
use crate::error::{Error, Result};
use crate::fix::shell::{self, Shell};
use crate::packaging::summaries::{self, Network, Place};
use crate::packaging::{
    self, Additions, Choice, Indexes, InstallTarget, Installer, Locked, PythonName, Resolver,
    Sources,
};
use crate::python::Environment;
use crate::python::inspect::{Origin, PackageId, Summary};
use crate::report::{Audience, Report, Section, Table};
use crate::stack::survey::loader_for;
use crate::stack::world::{Change, World};
use crate::text::{agree, some};
use crate::version::Version;

/// How long a download may stall, unless the user says otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct PendingInstall {
    pub target: InstallTarget,
    packages: Vec<Locked>,
    wheels: Vec<(Arc<Summary>, Origin)>,
    /// The repositories that gave no answer, each with why.
    left_out: Vec<(Place, String)>,
}

#[derive(Serialize)]
struct Evidence<'a> {
    wheel_tags: &'a [String],
}

impl PendingInstall {
    /// Without a `network`, nothing is downloaded.
    pub fn fetch(
        packages: Vec<Locked>,
        target: InstallTarget,
        sources: &Sources,
        network: Option<&Network>,
    ) -> Result<Self> {
        let (files, owners): (Vec<_>, Vec<_>) = (packages.iter())
            .filter_map(|Locked { id, choice }| match choice {
                Choice::Wheel { file, is_published, .. } => Some((file, (id, *is_published))),
                _ => None,
            })
            .unzip();
        let mut wheels = Vec::new();
        for (summary, (id, is_published)) in
            summaries::summarise_all(&files, network)?.into_iter().zip(owners)
        {
            if summary.name != id.name {
                return Err(Error::usage(format!(
                    "the wheel that is locked for {id} is of {}",
                    summary.name
                )));
            }
            wheels.push((summary, if is_published { Origin::Uv } else { Origin::Wheel }));
        }
        Ok(Self { target, packages, wheels, left_out: sources.left_out.clone() })
    }

    /// What `install SPECS` would change in an environment.
    pub fn on_top_of(stack: &InstalledStack, specs: &[String], indexes: &Indexes) -> Result<Self> {
        let (target, installed) =
            (install_target(&stack.world)?, &stack.world.installed().packages);
        let credentials = (!indexes.offline)
            .then(|| packaging::credentials(None, Some(stack.prefix()), indexes, specs));
        let network = credentials.transpose()?.map(|it| Network::new(it, DEFAULT_TIMEOUT));
        let installer = match stack.shell().installer {
            shell::Installer::Pip => Installer::Unknown(Some(stack.prefix())),
            _ => Installer::UvPip,
        };
        let sources =
            Sources::of(installer, None, indexes)?.without_those_down(network.as_ref())?;
        let resolver = Resolver::new(&target, indexes, sources, None);
        resolver.stand_in_for(installed.iter().map(|package| package.declaration()))?;
        let preferred = installed.iter().map(|package| package.id()).collect();
        let additions = Additions { wanted: specs.to_vec(), preferred, ..Additions::default() };
        let (subject, sources) = ("--with".as_ref(), &resolver.sources);
        let resolved = resolver.add(&additions, sources, subject)?;
        let mut packages = resolved.map_err(|failure| sources.explain(failure.about(subject)))?;
        packages.retain(|locked| !locked.is_met_in(installed));
        Self::fetch(packages, target, sources, network.as_ref())
    }

    /// Whether it has this package, and no wheel of it that could be checked.
    pub fn lacks_wheel(&self, name: &str) -> bool {
        self.packages
            .iter()
            .any(|it| it.id.name == name && !matches!(it.choice, Choice::Wheel { .. }))
    }

    /// The packages that are `required`, or that one of its wheels requires, and that it does not have.
    pub fn dropped(&self, required: impl Iterator<Item = String>) -> BTreeSet<String> {
        let markers = self.target.markers();
        let lines = self.wheels.iter().flat_map(|(summary, _)| &summary.requires);
        let of_wheels = lines.filter_map(|line| Some(markers.read(line, &[])?.name));
        let mut dropped: BTreeSet<_> = required.chain(of_wheels).collect();
        self.packages.iter().for_each(|it| _ = dropped.remove(&it.id.name));
        dropped
    }

    pub fn made_in(&self, before: &World) -> World {
        let installs = self
            .wheels
            .iter()
            .map(|(summary, origin)| Change::Install(Arc::clone(summary), *origin));
        let mut world = before.with(installs);
        // What is built on a package that was not read would otherwise be blamed for its absence.
        world.is_partial |= self.packages.iter().any(|Locked { id, choice }| match choice {
            Choice::Wheel { .. } => false,
            Choice::Source => id.name == "torch" || id.name.starts_with("nvidia-"),
            Choice::NothingFits(_) => true,
        });
        world
    }

    /// The glibc below which an installer refuses each wheel.
    pub fn least_glibcs(&self) -> impl Iterator<Item = (Version, &str)> {
        self.packages.iter().filter_map(|Locked { id, choice }| match choice {
            Choice::Wheel { least_glibc, .. } => Some(((*least_glibc)?, id.name.as_str())),
            _ => None,
        })
    }

    pub fn describe_moves(&self, before: &Environment, report: &mut Report) {
        let moves = self.packages.iter().map(|Locked { id, .. }| {
            (
                &id.name,
                before.packages.get(&id.name).map(|old| old.version.as_str()),
                id.version.as_deref(),
            )
        });
        let rows = moves.clone().map(|(name, from, to)| {
            [name, from.unwrap_or("-"), to.unwrap_or("from source")].map(str::to_owned).into()
        });
        report.sections.push(match self.packages.is_empty() {
            true => Section::Text("Nothing would change.".into()),
            false => Section::Table(Table::new(&["Would install", "Now", "After"], rows)),
        });
        let records =
            moves.map(|(name, from, to)| json!({ "package": name, "from": from, "to": to }));
        report.fact("changes", records.collect_vec());
    }

    /// An installer moves a package even against what another installed one requires of it.
    pub fn describe_broken_requirements(&self, after: &Environment, report: &mut Report) {
        let markers = self.target.markers();
        let broken = self.packages.iter().flat_map(|Locked { id, .. }| {
            let on_it = markers.requirements_on(&id.name, &after.packages).into_iter();
            on_it.filter(|(_, requirement)| !requirement.allows(id.release()))
        });
        let broken =
            broken.map(|(package, it)| [package.name.clone(), it.to_string()]).collect_vec();
        let records = broken.iter().map(|[name, it]| json!({ "package": name, "requires": it }));
        report.fact("broken_requirements", records.collect_vec());
        if !broken.is_empty() {
            let table = Table::new(&["Would leave", "Without"], broken.into_iter().map(Vec::from));
            report.sections.push(Section::Table(table));
        }
    }

    /// Adds to a finished report what could not be read, and what could not be installed.
    pub fn describe_gaps(&self, audience: &Audience, report: &mut Report) {
        report.skipped.retain(|skipped| skipped.check != Check::Import);
        let reason = "what is not installed cannot be imported".into();
        report.add_skipped(Skipped { check: Check::Import, reason, is_routine: true });

        let mut own = Report::new(report.command, "");
        let (mut unbuilt, mut unverified) = (Vec::new(), Vec::new());
        for Locked { id, choice } in &self.packages {
            match choice {
                Choice::Wheel { file, .. } => {
                    unverified.extend((!file.is_verified()).then_some(&file.name))
                }
                Choice::Source => unbuilt.push(id),
                Choice::NothingFits(tags) => own.add(self.no_wheel(id, tags)),
            }
        }
        if !unbuilt.is_empty() {
            let (names, verb) = (some(&unbuilt, 8), agree(unbuilt.len(), "has", "have"));
            own.skip(
                Check::SourcePackages,
                format!("{names} {verb} no wheel for {}, and nothing is built", self.target),
            );
            report.fact("source_packages", unbuilt.iter().map(|id| &id.name).collect_vec());
        }
        for (place, reason) in &self.left_out {
            own.skip(Check::Indexes, format!("{place} was left out: {reason}"));
        }
        if !unverified.is_empty() {
            own.skip(Check::Hashes, format!("the lock has no SHA-256 for {}", some(unverified, 3)));
        }
        report.absorb(own.finish_for(audience, &Shell::default()));
    }

    fn no_wheel(&self, package: &PackageId, tags: &[String]) -> Finding {
        let message = format!("{package} has no wheel for {}", self.target);
        let processor = self.target.machine.name();
        let nearest_first = tags
            .iter()
            .sorted_by_key(|tags| !(tags.contains("linux") && tags.ends_with(processor)));
        let finding = Finding::error(Code::NoWheel, message)
            .detail("has", some(nearest_first, 3))
            .evidence(Evidence { wheel_tags: tags })
            .fix(Fix::advice("install it with a Python and on a system that one of these fits, or lock another release"));
        Finding {
            package: Some(package.name.clone()),
            packages: [package.name.clone()].into(),
            ..finding
        }
    }
}

/// The Python and the platform for which wheels have to be chosen in an installed environment.
pub fn install_target(world: &World) -> Result<InstallTarget> {
    let installation = &world.installed().installation;
    let version = installation.version.ok_or_else(|| {
        Error::invalid(
            &installation.prefix,
            "its Python's version is not known, so no wheel can be chosen",
        )
    })?;
    let platform = loader_for(&world.view()?.inspector, world.installed())?.platform;
    let python = PythonName { version, is_free_threaded: installation.free_threaded };
    Ok(InstallTarget { python, machine: platform.machine, glibc: platform.glibc })
}
