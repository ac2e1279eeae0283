//! Compares a trial with the packages that the user's files resolve to after the plan's edits.

use itertools::Itertools;

use super::draft::Reason;
use super::provider::Provider;
use super::request::Request;
use super::resolution::ResolvedWheel;
use super::trial::Trial;
use crate::error::Result;
use crate::packaging::{Artifact, LockedPackage};
use crate::text::list_first;

impl Trial {
    /// Runs the checks again on `packages`, which the edited files resolve to. Returns `None` if that
    /// would repeat this trial. An installed environment keeps the packages that are not listed.
    ///
    /// The inner error is the rest of a sentence that the caller starts with the file's path.
    pub fn verify(
        &self,
        request: &Request,
        provider: &Provider,
        packages: &[LockedPackage],
        is_installed: bool,
    ) -> Result<Result<Option<Self>, String>> {
        let (before, planned) = (request.installed(), &self.survey.environment.packages);
        let is_listed = |name: &String| packages.iter().any(|it| it.id.name == *name);
        let is_decided = |name: &String| {
            self.draft.requires(name)
                || self.draft.removed.contains_key(name)
                || request.choices.kept.contains(name)
        };
        let installs = self.resolution.installs.iter().map(|it| &it.id).collect_vec();
        // The version in a wheel's name may have a local part that its metadata lacks.
        let is_planned =
            |it: &LockedPackage| it.has_version_in(planned) || installs.contains(&&it.id);
        let unplanned = packages.iter().filter(|it| !is_planned(it)).collect_vec();
        let refused = unplanned.iter().filter(|it| {
            let is_within_limit =
                self.limit_on(&it.id.name).is_some_and(|limit| limit.allows(it.id.version_text()));
            (is_decided(&it.id.name) && !is_within_limit)
                || matches!(it.artifact, Artifact::NoCompatibleWheel(_))
        });
        if let ids @ [_, ..] = &refused.map(|it| &it.id).collect_vec()[..] {
            let ids = list_first(ids, 5);
            return Ok(Err(format!("would then have {ids}, which the plan does not install")));
        }
        let mut omitted = installs.iter().filter(|id| !is_listed(&id.name));
        if let Some(id) = omitted.find(|id| is_installed || is_decided(&id.name)) {
            return Ok(Err(format!("would not install {id}")));
        }
        let gone = planned.iter().filter(|it| !is_installed && !is_listed(&it.name)).collect_vec();
        if unplanned.is_empty() && gone.is_empty() {
            return Ok(Ok(None));
        }

        let mut resolution = self.resolution.clone();
        let is_replaced = |name: &String| unplanned.iter().any(|it| it.id.name == *name);
        resolution.installs.retain(|it| is_listed(&it.id.name) && !is_replaced(&it.id.name));
        resolution.removals.retain(|(id, _)| !is_replaced(&id.name));
        let removed = gone.iter().filter_map(|it| before.get(&it.name));
        resolution.removals.extend(removed.map(|it| (it.id(), Reason::Orphaned)));
        let mut wheels = Vec::new();
        for LockedPackage { id, artifact } in
            unplanned.iter().filter(|it| !it.has_version_in(before))
        {
            match artifact {
                Artifact::Wheel { file, .. } => wheels.push((id.clone(), file.clone())),
                _ if resolution.source_builds.contains(&id.name) => {}
                _ => resolution.source_builds.push(id.name.clone()),
            }
        }
        resolution.installs.extend(ResolvedWheel::fetch(&wheels, provider)?);
        let actual = Self::run(request, self.draft.clone(), resolution)?;
        if let Some(new) = actual.failures(request).find(|it| self.find(&it.key).is_none()) {
            let (code, package) = (new.key.code, new.package().unwrap_or("the stack"));
            return Ok(Err(format!(
                "would then resolve to releases that cause {code} in {package}"
            )));
        }
        Ok(Ok(Some(actual)))
    }
}
