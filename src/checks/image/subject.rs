//! What the checks of an image are given.

use std::collections::BTreeSet;

use crate::machine::host::LIBCUDA;
use crate::machine::target::Target;
use crate::matrix::libraries;
use crate::source::Variables;
use crate::stack::survey::Survey;
use crate::stack::survey::image::ImageSurvey;

#[derive(Debug)]
pub struct ImageSubject<'a> {
    pub survey: &'a ImageSurvey,
    pub target: &'a Target,
    /// The driver's libraries that the image's environments and programs use.
    pub driver_libraries: &'a BTreeSet<String>,
    /// Whether NVIDIA's container hook would start it. Apptainer's `--nv` mounts every library, and
    /// evaluates no requirement.
    pub uses_nvidia_hook: bool,
}

impl ImageSubject<'_> {
    /// Returns the image's variables, if NVIDIA's hook would read them.
    pub(super) fn hook_variables(&self) -> Option<&Variables> {
        self.uses_nvidia_hook.then_some(&self.survey.variables)
    }
}

/// Returns whether NVIDIA's hook takes the image for one from before `NVIDIA_REQUIRE_CUDA` existed.
pub(super) fn is_legacy(variables: &Variables) -> bool {
    variables.path("CUDA_VERSION").is_some() && variables.path("NVIDIA_REQUIRE_CUDA").is_none()
}

pub fn driver_libraries_used(survey: &Survey) -> impl Iterator<Item = String> {
    let loads = survey.objects.iter().filter(|it| it.works()).filter_map(|object| object.load());
    let linked = loads.flat_map(|load| &load.group).flat_map(|library| library.needed());
    let linked = linked.filter(|name| libraries::is_driver_library(name));
    linked.chain(survey.uses_cuda.then_some(LIBCUDA)).map(str::to_owned)
}
