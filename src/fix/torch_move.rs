//! Finds the packages that have to move along with torch, and ranks such moves.

use std::collections::BTreeSet;

use super::choices::{Cost, UserChoices};
use super::torch_candidate::TorchCandidate;
use crate::python::inspect::Package;
use crate::python::requirements::Requirement;
use crate::python::torch::fit::TorchFit;
use crate::stack::survey::Survey;

#[derive(Debug, Clone, Default)]
pub struct TorchMove {
    /// The version to which torch moves, or `None` if it stays.
    pub version: Option<String>,
    /// The extensions that need another release.
    pub extensions: Vec<MovedExtension>,
    /// The other packages whose requirements exclude this torch. A resolver finds their releases.
    pub dependents: BTreeSet<String>,
    /// The total number of days between this torch's release window and the release dates of the
    /// extensions that stay. It is 0 without an index, since only an index has dates.
    pub days_apart: u64,
}

#[derive(Debug, Clone)]
pub struct MovedExtension {
    pub name: String,
    /// Whether the extension could stay as a last resort, because its symbols bind.
    pub may_stay: bool,
}

/// Returns every package that links to torch, including those that work without their extensions.
pub fn extensions(survey: &Survey) -> impl Iterator<Item = (&String, &TorchFit)> {
    survey.extensions.fits().iter().chain(survey.extensions.optional_fits())
}

/// Returns each installed package's requirement on torch.
pub fn requirements_on_torch(survey: &Survey) -> Vec<(&Package, Requirement)> {
    survey.markers.requirements_on("torch", &survey.environment.packages)
}

impl TorchMove {
    /// Keeps the installed torch, and moves these packages.
    pub fn keep_torch<'a>(packages: impl IntoIterator<Item = &'a str>) -> Self {
        let moved = |name: &str| MovedExtension { name: name.into(), may_stay: false };
        Self { extensions: packages.into_iter().map(moved).collect(), ..Self::default() }
    }

    /// Moves torch to `version`. Without a known `build`, every extension is assumed to bind.
    pub fn to(
        version: String,
        build: Option<&TorchCandidate>,
        survey: &Survey,
        requirements: &[(&Package, Requirement)],
    ) -> Self {
        let unmet = requirements.iter().filter(|(_, requirement)| !requirement.allows(&version));
        let mut dependents: BTreeSet<_> = unmet.map(|(by, _)| by.name.clone()).collect();
        let is_incompatible = |fit| build.is_some_and(|it| !it.is_compatible_with(fit));
        let extensions = extensions(survey)
            .filter(|(name, fit)| dependents.remove(*name) || is_incompatible(fit))
            .map(|(name, _)| MovedExtension { name: name.clone(), may_stay: false })
            .collect();
        Self { version: Some(version), extensions, dependents, days_apart: 0 }
    }

    /// Returns the packages other than torch that have to move.
    pub fn moved_packages(&self) -> impl Iterator<Item = &String> {
        self.extensions.iter().map(|it| &it.name).chain(&self.dependents)
    }

    pub fn cost(&self, choices: &UserChoices) -> Cost {
        let Cost { overridden, moves } = choices.cost_of_moving(self.moved_packages());
        let Some(version) = &self.version else { return Cost { overridden, moves } };
        // torch counts twice, since it brings Triton and NVIDIA's wheels with it.
        let overrides_torch = choices.overrides_user("torch", Some(version));
        Cost { overridden: overridden + usize::from(overrides_torch), moves: moves + 2 }
    }

    /// Returns the key that sorts moves best first. `build` must be the same as in [`Self::to`].
    pub fn rank(&self, build: Option<&TorchCandidate>, choices: &UserChoices) -> impl Ord + use<> {
        (self.cost(choices), build.is_none(), self.days_apart, build.map(TorchCandidate::distance))
    }
}
