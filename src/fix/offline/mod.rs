//! The planner without an index or a resolver, which completes the fixes that every report prints.
//!
//! It knows the built-in index of torch releases and the installed packages' requirements. Where those
//! do not show that a change is safe, the fix is to run `stackcheck fix`.

mod torch;

use itertools::Itertools;
use version_ranges::Ranges;

use super::choices::{Hold, UserChoices};
use super::conda;
use crate::checks::{Finding, Fix, Step, TorchGoal};
use crate::packaging::Install;
use crate::python::requirements::Requirement;
use crate::stack::survey::Survey;
use crate::text::list;

#[derive(Debug, Clone, Copy)]
pub struct OfflinePlanner<'a> {
    pub survey: &'a Survey,
    pub choices: &'a UserChoices,
}

impl OfflinePlanner<'_> {
    /// Completes a finding's fixes. If no one torch suits all of its packages, each gets its own finding.
    pub fn complete(self, finding: Finding) -> Vec<Finding> {
        let mut parts = match self.needs_a_torch_each(&finding) {
            true => finding.split_by(self.survey, |fault| fault.package.clone()),
            false => vec![finding],
        };
        parts.sort_by(|a, b| a.package.cmp(&b.package));
        parts.iter_mut().for_each(|part| part.fixes = self.fixes(part));
        parts
    }

    pub(super) fn fixes(self, finding: &Finding) -> Vec<Fix> {
        let (mut fixes, mut needs_search) = (Vec::new(), false);
        for fix in &finding.fixes {
            match &fix.torch_goal {
                Some(TorchGoal::Suit(goal)) => {
                    fixes.push(self.replace_torch(goal).unwrap_or(fix.clone()))
                }
                Some(TorchGoal::MatchPackages) => fixes.extend(self.match_torch(finding)),
                None => match self.respect_requirements(fix) {
                    Some(fix) => fixes.push(fix),
                    None => needs_search = true,
                },
            }
        }
        if finding.fixes.iter().all(|fix| fix.torch_goal.is_none()) {
            self.sort_moves_by_cost(&mut fixes);
        }
        let searches = |fix: &Fix| matches!(fix.steps[..], [Step::FindPlan { .. }]);
        if needs_search && !fixes.iter().any(searches) {
            fixes.push(Fix::find_plan("releases that fit together", &[]));
        }

        if self.survey.environment.installation.is_program {
            let is_for_python = |step: &Step| {
                matches!(step, Step::Install(_) | Step::Uninstall { .. } | Step::FindPlan { .. })
            };
            fixes.retain(|fix| !fix.steps.iter().any(is_for_python));
        }
        fixes
            .into_iter()
            .map(|fix| conda::delegate(fix, finding.code, &self.survey.environment))
            .collect()
    }

    /// Adds to a fix the dependencies whose requirements it would break, so that the installer moves
    /// them too. Returns `None` if it moves torch or would break a package that the user chose.
    fn respect_requirements(self, fix: &Fix) -> Option<Fix> {
        let mut fix = fix.clone();
        let moved = super::reconcile::moved_packages(&fix.steps);
        let mut dependents = Vec::new();
        for step in &mut fix.steps {
            let Step::Install(Install { packages, along, reinstall: false, .. }) = step else {
                continue;
            };
            for wanted in packages.iter().filter_map(|line| Requirement::parse(line)) {
                if wanted.name == "torch" || Ranges::from(wanted.versions.clone()).is_empty() {
                    return None;
                }
                for name in self.broken_by(&wanted).filter(|name| !moved.contains(name)) {
                    let is_held = self.choices.hold_on(&name).is_some_and(|it| it != Hold::Conda);
                    if name == "torch" || is_held || self.choices.overrides_user(&name, None) {
                        return None;
                    }
                    // A project's resolver moves its dependencies without being told of them.
                    along.extend((!self.choices.edits_file).then(|| name.clone()));
                    dependents.push(name);
                }
            }
        }
        if !dependents.is_empty() {
            fix.summary += &format!("; {} would move with it", list(dependents.iter().unique()));
        }
        Some(fix)
    }

    /// Returns the packages that accept the installed release of `wanted`, but not the newest one that
    /// it allows, which is the one that an installer would take.
    fn broken_by(self, wanted: &Requirement) -> impl Iterator<Item = String> {
        let packages = &self.survey.environment.packages;
        let installed = packages.get(&wanted.name);
        let requirements = self.survey.markers.requirements_on(&wanted.name, packages).into_iter();
        let broken = requirements.filter(move |(by, requirement)| {
            // A project's own metadata only repeats its file, which the fix edits.
            let is_the_project = by.is_editable() && self.choices.edits_file;
            let is_met = installed.is_some_and(|it| requirement.allows(&it.version));
            is_met && !is_the_project && !allows_newest(requirement, wanted)
        });
        broken.map(|(package, _)| package.name.clone())
    }

    /// Reorders the fixes that move packages among themselves, as the search would try them.
    fn sort_moves_by_cost(self, fixes: &mut [Fix]) {
        let moves = |fix: &&mut Fix| {
            matches!(fix.steps[..], [Step::Install(Install { reinstall: false, .. }), ..])
        };
        let slots = fixes.iter_mut().filter(moves).collect_vec();
        let sorted = slots.iter().map(|fix| Fix::clone(fix));
        let sorted = sorted.sorted_by_cached_key(|fix| self.choices.cost_of_steps(&fix.steps));
        slots.into_iter().zip(sorted).for_each(|(slot, fix)| *slot = fix);
    }
}

/// Returns whether `requirement` allows the highest version that `wanted` does.
fn allows_newest(requirement: &Requirement, wanted: &Requirement) -> bool {
    if let Some(version) = wanted.pinned() {
        return requirement.allows(&version.to_string());
    }
    let [allowed, wanted] = [requirement, wanted].map(|it| Ranges::from(it.versions.clone()));
    let both = allowed.intersection(&wanted);
    both.bounding_range().map(|(_, upper)| upper) == wanted.bounding_range().map(|(_, upper)| upper)
}
