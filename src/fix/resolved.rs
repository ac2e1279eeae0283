//! Holds a trial against what the user's own files resolve to once they are edited.

use itertools::Itertools;

use super::draft::Reason;
use super::market::Market;
use super::resolution::Arrival;
use super::stack::Stack;
use super::trial::Trial;
use crate::error::Result;
use crate::packaging::{Choice, Locked};
use crate::text::some;

impl Trial {
    /// The trial in which `packages` are installed, or `None` if that is this one. An environment
    /// that `is_installed` keeps its other packages, and any other stack has only these.
    ///
    /// The inner error says what is wrong with them, in words that follow the file's name.
    pub fn with_packages(
        &self,
        stack: &Stack,
        market: &Market,
        packages: Vec<Locked>,
        is_installed: bool,
    ) -> Result<Result<Option<Self>, String>> {
        let (before, planned) = (&stack.environment.packages, &self.survey.environment.packages);
        let is_listed = |name: &String| packages.iter().any(|it| it.id.name == *name);
        let is_decided = |name: &String| {
            self.draft.wanted.contains_key(name)
                || self.draft.removed.contains_key(name)
                || stack.kept.contains(name)
        };
        // The version in a wheel's name may have a local part that its metadata lacks.
        let is_planned = |it: &&Locked| {
            it.has_version_in(planned)
                || self.resolution.arrivals.iter().any(|arrival| arrival.id == it.id)
        };
        let others = packages.iter().filter(|it| !is_planned(it)).collect_vec();
        let refused = others
            .iter()
            .filter(|it| is_decided(&it.id.name) || matches!(it.choice, Choice::NothingFits(_)));
        if let refused @ [_, ..] = &refused.map(|it| &it.id).collect_vec()[..] {
            return Ok(Err(format!(
                "would then have {}, which the plan does not",
                some(refused, 5)
            )));
        }
        let mut arriving = self.resolution.arrivals.iter().map(|it| &it.id);
        if let Some(id) =
            arriving.find(|id| !is_listed(&id.name) && (is_installed || is_decided(&id.name)))
        {
            return Ok(Err(format!("would not install {id}")));
        }
        let gone = planned.iter().filter(|it| !is_installed && !is_listed(&it.name)).collect_vec();
        if others.is_empty() && gone.is_empty() {
            return Ok(Ok(None));
        }

        let mut resolution = self.resolution.clone();
        let is_replaced = |name: &String| others.iter().any(|it| it.id.name == *name);
        resolution.arrivals.retain(|it| is_listed(&it.id.name) && !is_replaced(&it.id.name));
        resolution.removals.retain(|(id, _)| !is_replaced(&id.name));
        let removed = gone.iter().filter_map(|it| before.get(&it.name));
        resolution.removals.extend(removed.map(|it| (it.id(), Reason::Orphaned)));
        let mut wheels = Vec::new();
        for Locked { id, choice } in others.into_iter().filter(|it| !it.has_version_in(before)) {
            match choice {
                Choice::Wheel { file, .. } => wheels.push((id.clone(), file.clone())),
                _ if resolution.unbuilt.contains(&id.name) => {}
                _ => resolution.unbuilt.push(id.name.clone()),
            }
        }
        resolution.arrivals.extend(Arrival::of_wheels(wheels, market)?);
        let actual = Self::run(stack, self.draft.clone(), resolution)?;
        let harm = actual.failures(stack).find(|flaw| self.find(&flaw.key).is_none());
        Ok(match harm.map(|flaw| (flaw.key.code, flaw.package().unwrap_or("the stack"))) {
            Some((code, package)) => Err(format!(
                "would then resolve to releases with which {package} has the fault {code}"
            )),
            None => Ok(Some(actual)),
        })
    }
}
