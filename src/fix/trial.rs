//! A draft, with the world that it would leave and the judgement of that.

use itertools::Itertools;

use super::draft::{Draft, Reason};
use super::flaw::{Flaw, Key};
use super::resolution::{Arrival, Resolution};
use super::stack::Stack;
use crate::checks::{Judgement, Step};
use crate::error::Result;
use crate::packaging::Install;
use crate::python::inspect::Package;
use crate::python::requirements::Requirement;
use crate::stack::survey::Survey;

#[derive(Debug)]
pub struct Trial {
    pub(super) draft: Draft,
    pub resolution: Resolution,
    pub survey: Survey,
    pub judgement: Judgement,
    pub flaws: Vec<Flaw>,
}

impl Trial {
    /// The stack as it is, already judged.
    pub fn unchanged(stack: &Stack, survey: Survey, judgement: Judgement) -> Self {
        let (draft, resolution) = <_>::default();
        Self { flaws: Flaw::all_in(&judgement, stack), draft, resolution, survey, judgement }
    }

    /// The stack as it is, judged again.
    pub fn of_stack(stack: &Stack) -> Result<Self> {
        Self::run(stack, Draft::default(), Resolution::default())
    }

    /// What it decides, in a few words, by which [`search`](super::search) knows it again.
    pub fn decisions(&self) -> String {
        self.draft.news_since(&Draft::default())
    }

    pub(super) fn run(stack: &Stack, draft: Draft, resolution: Resolution) -> Result<Self> {
        let variables = draft.variable_changes(&stack.world.base().variables);
        let (survey, judgement) =
            (stack.judge)(&stack.world.with(resolution.changes().chain(variables)))?;
        Ok(Self { draft, resolution, ..Self::unchanged(stack, survey, judgement) })
    }

    /// A stack that passes is left alone, unless `--keep torch` asks for its extensions to be fitted.
    pub fn needs_fixing(&self, stack: &Stack) -> bool {
        let fits_extensions = stack.kept.contains("torch");
        self.flaws
            .iter()
            .any(|flaw| flaw.fails_the_run(stack) || (fits_extensions && flaw.needs_fixing(stack)))
    }

    pub(super) fn failures(&self, stack: &Stack) -> impl Iterator<Item = &Flaw> {
        self.flaws.iter().filter(|flaw| flaw.fails_the_run(stack))
    }

    pub(super) fn find(&self, key: &Key) -> Option<&Flaw> {
        self.flaws.iter().find(|flaw| flaw.key == *key)
    }

    /// What makes this world of the stack. Every release is named, unless another that is named pins it,
    /// so that no installer can choose differently.
    pub fn steps(&self) -> Vec<Step> {
        let Resolution { removals, arrivals, rewrites, .. } = &self.resolution;
        let decided = self.draft.wanted.iter().filter_map(|(name, wanted)| {
            let arrival = arrivals.iter().find(|it| it.id.name == *name);
            let is_range = !wanted.requirement.contains(['@', '[']);
            if is_range { Some(arrival?.id.pin()) } else { Some(wanted.requirement.clone()) }
        });
        let along = arrivals.iter().filter(|it| !self.draft.wanted.contains_key(&it.id.name));
        let install = Install {
            packages: decided.collect(),
            along: along
                .filter(|it| !self.is_pinned_by_arrival(it))
                .map(|it| it.id.pin())
                .collect(),
            index_url: self.draft.wanted.values().find_map(|wanted| wanted.index.clone()),
            urls: self.draft.urls(),
            ..Install::default()
        };
        let removed = removals.iter().map(|(id, _)| id.name.clone()).collect_vec();
        let steps = [
            (!removed.is_empty()).then_some(Step::Uninstall { packages: removed }),
            (!arrivals.is_empty()).then_some(Step::Install(install)),
            (!rewrites.is_empty()).then(|| Step::reinstall(rewrites.iter().map(|it| it.id.pin()))),
        ];
        steps
            .into_iter()
            .flatten()
            .chain(self.draft.variables.iter().map(|(step, _)| step.clone()))
            .collect()
    }

    /// The releases that come only because another pins them.
    pub fn implied(&self) -> impl Iterator<Item = &Arrival> {
        let undecided = self
            .resolution
            .arrivals
            .iter()
            .filter(|it| !self.draft.wanted.contains_key(&it.id.name));
        undecided.filter(|it| self.is_pinned_by_arrival(it))
    }

    pub fn reason_to_rewrite(&self, name: &str) -> Option<&Reason> {
        self.draft.rewritten.get(name)
    }

    pub fn reason_to_install(&self, arrival: &Arrival, stack: &Stack) -> Reason {
        let (name, after) = (&arrival.id.name, &self.survey.environment.packages);
        let old = stack.environment.packages.get(name);
        let refuses_old = |it: &Requirement| old.is_none_or(|old| !it.allows(&old.version));
        let demanded = || {
            let on_it =
                after.iter().flat_map(|by| self.requirements_of(by, name).map(move |it| (by, it)));
            let (by, requirement) = on_it
                .filter(|(_, it)| refuses_old(it))
                .max_by_key(|(_, it)| it.pinned().is_some())?;
            Some(Reason::RequiredBy(by.id().to_string(), requirement))
        };
        let lacking = || {
            let mut own = old?.requires.iter().filter_map(|line| stack.markers.read(line, &[]));
            own.find(|it| after.get(&it.name).is_some_and(|new| !it.allows(&new.version)))
                .map(Reason::WouldLack)
        };
        let for_extra = || {
            let mut wanted =
                self.draft.wanted.iter().filter(|(_, it)| it.requirement.contains('['));
            wanted
                .find(|(by, _)| {
                    after.get(by).is_some_and(|it| it.dependencies(after).contains(name))
                })
                .map(|it| it.1.reason.clone())
        };
        let decided = self.draft.wanted.get(name).map(|wanted| wanted.reason.clone());
        decided.or_else(demanded).or_else(lacking).or_else(for_extra).unwrap_or(Reason::Resolved)
    }

    fn is_pinned_by_arrival(&self, arrival: &Arrival) -> bool {
        let after = &self.survey.environment.packages;
        let arrived = self.resolution.arrivals.iter().filter_map(|it| after.get(&it.id.name));
        let mut on_it = arrived.flat_map(|by| self.requirements_of(by, &arrival.id.name));
        on_it.any(|it| it.pinned().is_some() && !arrival.id.release().contains('+'))
    }

    fn requirements_of(&self, package: &Package, on: &str) -> impl Iterator<Item = Requirement> {
        let packages = &self.survey.environment.packages;
        let all = package
            .mentions(packages)
            .contains(on)
            .then(|| self.survey.markers.requirements(package, packages));
        all.into_iter().flatten().filter(move |it| it.name == on)
    }
}
