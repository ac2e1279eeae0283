//! Whether each package has code that the target's GPUs can run.

use std::collections::BTreeSet;
use std::path::PathBuf;

use itertools::Itertools;

use crate::checks::fault::{Fault, Groups, grouped};
use crate::checks::{Cause, Code};
use crate::cuda::{Capability, DeviceCode, Suffix};
use crate::matrix::{Need, libraries};
use crate::native::elf::fatbin;
use crate::native::libtorch;
use crate::stack::survey::{SharedObject, Survey};

/// A library with kernels, none of which run on one GPU, and with no variant whose do.
#[derive(Debug, Clone)]
pub struct NoGpuCode {
    pub gpu: Capability,
    pub path: PathBuf,
    pub file: String,
    pub has: Vec<DeviceCode>,
    /// PTX for the GPU, which the target's driver is too old to compile.
    pub too_new: Option<DeviceCode>,
    pub role: Role,
}

/// What a library with kernels is to its package.
#[derive(Debug, Clone)]
pub struct Role {
    pub is_nvidias: bool,
    pub is_part_of_torch: bool,
    pub is_loaded_with_torch: bool,
    pub links_to_torch: bool,
    /// Whether it is built for the most GPU generations, which marks the one that is always loaded.
    pub is_main: bool,
    /// Whether it loads, and its package cannot do without it.
    pub is_required: bool,
    /// Whether its package loses only a feature without it.
    pub is_for_a_feature: bool,
}

pub(super) fn missing(survey: &Survey) -> Groups<NoGpuCode> {
    let packages = with_kernels(survey);
    let pairs = survey.target.capabilities().into_iter().cartesian_product(&packages);
    pairs.map(|(gpu, objects)| in_package(survey, objects, gpu)).collect()
}

/// For each package that has any, its usable libraries with kernels.
pub fn with_kernels(survey: &Survey) -> Vec<Vec<&SharedObject>> {
    let counts = |object: &&SharedObject| {
        !object.gpu_code.is_empty() && (!object.fails() || object.matters())
    };
    grouped(survey.objects.iter().filter(counts), |object| &object.package)
}

fn in_package(
    survey: &Survey,
    objects: &[&SharedObject],
    gpu: Capability,
) -> Vec<Fault<NoGpuCode>> {
    let running = objects.iter().filter(|object| {
        survey.target.runs_any(&code_that_counts(object), gpu, survey.torch_cuda())
    });
    let served: BTreeSet<_> = running.map(|object| &object.family).collect();
    let main = objects
        .iter()
        .max_by_key(|object| (generations(object), object.gpu_code.values().sum::<usize>()));
    let lacking = objects.iter().filter(|object| !served.contains(&object.family));
    let faults = lacking.map(|object| {
        fault(survey, object, gpu, main.is_some_and(|main| main.file.path == object.file.path))
    });
    faults.collect()
}

fn fault(
    survey: &Survey,
    object: &SharedObject,
    gpu: Capability,
    is_widest: bool,
) -> Fault<NoGpuCode> {
    let is_specialised = generations(object) == 1
        && object.gpu_code.keys().any(|code| code.architecture().suffix != Suffix::None);
    let need = object.need.as_ref().map(|need| need.level);
    let is_needed = need == Some(Need::Required);
    let role = Role {
        is_nvidias: libraries::cuda_library(object.file.name()).is_some(),
        is_part_of_torch: object.is_part_of_torch(),
        is_loaded_with_torch: survey
            .startup_libraries
            .iter()
            .any(|library| library.path == object.file.path),
        links_to_torch: object.links_to_torch(),
        is_main: is_widest && !is_specialised,
        // A program links to libraries whose kernels it may never call.
        is_required: is_needed
            && !object.fails()
            && (is_widest || !survey.environment.installation.is_program),
        is_for_a_feature: need == Some(Need::Feature),
    };
    let has = code_that_counts(object);
    let too_new = has
        .iter()
        .copied()
        .find(|code| matches!(code, DeviceCode::Ptx(..)) && code.runs_on(gpu, None, None));
    let (path, file) = (object.file.path.clone(), object.file.relative.clone());
    let fault = Fault::new(Code::NoGpuCode, NoGpuCode { gpu, path, file, has, too_new, role })
        .of(object.package.clone());
    match object.is_part_of_torch() {
        true => fault.explains([Cause::Gpu(gpu)]),
        false => fault.follows_from([Cause::Gpu(gpu)]).likely_if(!is_needed),
    }
}

/// A few of torch's kernels are built for more GPUs than the rest, and are no use alone.
fn code_that_counts(object: &SharedObject) -> Vec<DeviceCode> {
    match object.file.top_level() == "torch" || libtorch::is_library(object.file.name()) {
        true => fatbin::prevailing(&object.gpu_code),
        false => object.gpu_code.keys().copied().collect(),
    }
}

fn generations(object: &SharedObject) -> usize {
    object.gpu_code.keys().map(|code| code.architecture().capability.major).unique().count()
}
