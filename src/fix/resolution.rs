//! What an installer would make of a draft: which wheels come, and which packages go.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;

use super::draft::{Draft, Reason};
use super::market::Market;
use super::screen::Screen;
use super::stack::Stack;
use crate::error::{Error, Result};
use crate::packaging::summaries::WheelFile;
use crate::packaging::{Additions, Choice, Locked};
use crate::python::inspect::{Origin, PackageId, Summary};
use crate::python::requirements::Requirement;
use crate::stack::world::Change;

/// Its parts are in the order in which they happen.
#[derive(Debug, Clone, Default)]
pub struct Resolution {
    pub removals: Vec<(PackageId, Reason)>,
    pub arrivals: Vec<Arrival>,
    pub rewrites: Vec<Arrival>,
    /// New packages that have no wheel, and of which nothing is known.
    pub unbuilt: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Arrival {
    /// By the version in its file's name, which may have a local part that its metadata lacks.
    pub id: PackageId,
    pub summary: Arc<Summary>,
    pub size: Option<u64>,
    /// Whether its wheel is on this machine.
    pub is_local: bool,
}

impl Arrival {
    pub(super) fn of_wheels(
        wheels: Vec<(PackageId, WheelFile)>,
        market: &Market,
    ) -> Result<Vec<Self>> {
        let summaries = market.summaries(&wheels.iter().map(|(_, file)| file).collect_vec())?;
        let arrival = |((id, file), summary): ((_, WheelFile), _)| Self {
            id,
            summary,
            size: file.size,
            is_local: file.is_local(),
        };
        Ok(wheels.into_iter().zip(summaries).map(arrival).collect())
    }
}

/// What a draft is resolved under. Each is tried only if the one before has no solution.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Terms {
    Strict,
    /// A package may leave the versions that the user's file asks for.
    OverridingPins,
    /// A requirement that is broken already may stay so.
    ToleratingBreaks,
}

impl Screen<'_> {
    /// The inner error says why no installer could carry the draft out.
    pub fn resolve(&self, draft: &Draft) -> Result<Result<Resolution, String>> {
        let (stack, packages) = (self.stack, &self.stack.environment.packages);
        let resolved = match self.solve(draft)? {
            Ok(resolved) => resolved,
            Err(reason) => return Ok(Err(reason)),
        };
        let is_overridden = |id: &&PackageId| {
            let wanted = draft.wanted.get(&id.name).filter(|_| id.version.is_some());
            let wanted = wanted.and_then(|it| Requirement::under_any_marker(&it.requirement));
            wanted.is_some_and(|it| !it.allows(id.release()))
        };
        if let Some(id) = resolved.iter().map(|it| &it.id).find(is_overridden) {
            return Ok(Err(format!("an override in uv's settings holds {id}")));
        }
        let closure: BTreeSet<_> = resolved.iter().map(|it| it.id.name.clone()).collect();
        let (mut resolution, mut wheels) =
            (Resolution::default(), Vec::<(PackageId, WheelFile)>::new());
        for Locked { id, choice } in resolved.into_iter().filter(|it| !it.is_met_in(packages)) {
            match choice {
                Choice::Wheel { file, .. } => wheels.push((id, file)),
                Choice::Source if !draft.wanted.contains_key(&id.name) => {
                    resolution.unbuilt.push(id.name)
                }
                _ => return Ok(Err(format!("{id} has no wheel for this Python and system"))),
            }
        }
        let arriving = wheels.len();
        for name in draft.rewritten.keys() {
            let version = stack.installed_version(name);
            let listing = self.market.listing(name)?;
            match (
                wheels.iter().find(|(id, _)| id.name == *name),
                listing.releases.iter().rfind(|it| Some(&it.version) == version.as_ref()),
            ) {
                (Some(arrival), _) => wheels.push(arrival.clone()),
                (_, Some(release)) => {
                    wheels.push((self.survey.package_id(name), release.wheel.clone()))
                }
                _ => {
                    return Ok(Err(format!(
                        "no repository has a wheel of {}",
                        self.survey.package_id(name)
                    )));
                }
            }
        }
        resolution.arrivals = Arrival::of_wheels(wheels, self.market)?;
        resolution.rewrites = resolution.arrivals.split_off(arriving);

        let new = resolution.arrivals.iter().map(|it| &*it.summary).collect_vec();
        let by_decision = draft
            .removed
            .iter()
            .filter_map(|(name, why)| Some((packages.get(name)?.id(), why.clone())));
        resolution.removals =
            by_decision.chain(stack.orphans(&new, &closure)).unique_by(|it| it.0.clone()).collect();
        let is_staying = |name: &str| resolution.removals.iter().all(|(id, _)| id.name != name);
        for name in draft.removed.keys() {
            let requirers = stack.markers.requirements_on(name, packages);
            if let Some((by, _)) = requirers
                .iter()
                .find(|(by, _)| is_staying(&by.name) && !stack.members.contains(&by.name))
            {
                return Ok(Err(format!("{} requires {name}", by.id())));
            }
        }
        Ok(Ok(resolution))
    }

    fn solve(&self, draft: &Draft) -> Result<Result<Vec<Locked>, String>> {
        if draft.wanted.is_empty() && self.stack.unsynced.is_empty() {
            return Ok(Ok(Vec::new()));
        }
        let (mut asked_before, mut first_reason) = (Vec::new(), None);
        for terms in [Terms::Strict, Terms::OverridingPins, Terms::ToleratingBreaks] {
            // An installer looks only at what it is given, and would break the rest without a word. So each
            // package that would be left with a broken requirement is given to it too.
            let mut drawn_in = BTreeSet::new();
            loop {
                let additions = self.additions(draft, &drawn_in, terms)?;
                let question = (additions.wanted.clone(), additions.constraints.clone());
                if asked_before.contains(&question) {
                    break;
                }
                let resolved = match self.market.resolve(additions) {
                    // An index or a URL that only this draft needs may be out of reach.
                    Err(error)
                        if draft
                            .wanted
                            .values()
                            .any(|it| it.index.is_some() || it.url.is_some()) =>
                    {
                        Err(error.to_string())
                    }
                    other => other?.map_err(|why| why.reason()),
                };
                match resolved
                    .map(|resolved| (self.stack.broken_by(&resolved, draft, terms), resolved))
                {
                    Ok((broken, resolved)) if broken.is_subset(&drawn_in) => {
                        return Ok(Ok(resolved));
                    }
                    Ok((broken, _)) => drawn_in.extend(broken),
                    Err(reason) => {
                        asked_before.push(question);
                        first_reason.get_or_insert(reason);
                        break;
                    }
                }
            }
        }
        Ok(Err(first_reason.unwrap_or_default()))
    }

    fn additions(
        &self,
        draft: &Draft,
        drawn_in: &BTreeSet<String>,
        terms: Terms,
    ) -> Result<Additions> {
        let Stack { environment, declared, unsynced, .. } = self.stack;
        let mut held = Vec::new();
        for package in environment.packages.iter().filter(|it| !draft.wanted.contains_key(&it.name))
        {
            let name = &package.name;
            let is_private = || {
                Ok::<_, Error>(
                    drawn_in.contains(name) && self.others_despite_holds(name)?.is_none(),
                )
            };
            // torch moves only with a lineup of its extensions.
            let is_torch = name == "torch" && unsynced.iter().all(|it| it.name != "torch");
            if (is_torch || self.stack.hold_on(name).is_some() || is_private()?)
                && self.stack.installed_version(name).is_some()
            {
                held.push(package.id().pin());
            }
        }
        let pins = declared
            .iter()
            .flatten()
            .filter(|it| terms == Terms::Strict && !draft.wanted.contains_key(&it.name));
        let installed = environment.packages.iter().map(|package| package.id());
        let names = drawn_in.iter().cloned().chain(unsynced.iter().map(|it| it.name.clone()));
        Ok(Additions {
            wanted: names.chain(draft.wanted.values().map(|it| it.requirement.clone())).collect(),
            constraints: held.into_iter().chain(pins.map(Requirement::to_string)).collect(),
            preferred: unsynced
                .iter()
                .cloned()
                .chain(installed)
                .unique_by(|it| it.name.clone())
                .collect(),
            urls: draft.urls(),
            indexes: draft.wanted.values().filter_map(|it| it.index.clone()).unique().collect(),
            // The plan names each release, so an installer takes no newer one that it would have to build.
            wheels_only: true,
            ..Additions::default()
        })
    }
}

impl Stack<'_> {
    /// The packages that uv was not asked about, and whose requirements its answer does not meet.
    fn broken_by(&self, resolved: &[Locked], draft: &Draft, terms: Terms) -> BTreeSet<String> {
        let packages = &self.environment.packages;
        let moved = resolved.iter().filter(|it| !it.is_met_in(packages) && it.id.version.is_some());
        let broken = moved.flat_map(|Locked { id, .. }| {
            let was_met = |it: &Requirement| {
                packages.get(&id.name).is_some_and(|old| it.allows(&old.version))
            };
            let on_it = self.markers.requirements_on(&id.name, packages).into_iter();
            on_it.filter(move |(_, it)| {
                !it.allows(id.release()) && (terms < Terms::ToleratingBreaks || was_met(it))
            })
        });
        let is_outside = |name: &String| {
            resolved.iter().all(|it| it.id.name != *name)
                && !draft.removed.contains_key(name)
                && !self.members.contains(name)
        };
        broken.map(|(package, _)| package.name.clone()).filter(is_outside).collect()
    }
}

impl Resolution {
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        let removals = self.removals.iter().map(|(id, _)| Change::Uninstall(id.name.clone()));
        let wheels = self.arrivals.iter().chain(&self.rewrites);
        removals.chain(wheels.map(|it| Change::Install(Arc::clone(&it.summary), Origin::Uv)))
    }

    /// Of the wheels whose size is known.
    pub fn download_size(&self) -> u64 {
        let wheels = self.arrivals.iter().chain(&self.rewrites).unique_by(|it| &it.id);
        wheels.filter_map(|it| it.size).fold(0, u64::saturating_add)
    }
}
