//! Packages that lack a build for the GPU, or for torch's CUDA version.

use crate::checks::fault::{Fault, Groups, separately};
use crate::checks::{Cause, Code};
use crate::stack::survey::Survey;
use crate::stack::survey::builds::CudaBuilds;
use crate::version::Version;

/// A torch that cannot use the target's GPU.
#[derive(Debug, Clone)]
pub struct TorchWithoutCuda {
    pub version: String,
    /// Whether another package can, for which torch may only prepare the data.
    pub has_other_cuda_user: bool,
}

/// A package with no working build for the CUDA version that it will look for.
#[derive(Debug, Clone)]
pub struct NoCudaBuild {
    pub wanted: Version,
    pub builds: CudaBuilds,
    pub has_gpu: bool,
}

pub(super) fn torch_without_cuda(survey: &Survey) -> Groups<TorchWithoutCuda> {
    let torch =
        survey.torch().filter(|torch| torch.cuda.is_none() && !survey.target.gpus.is_empty());
    let leans_on_torch = |name: &String| {
        survey
            .environment
            .packages
            .get(name)
            .is_none_or(|package| package.declares("torch") || name == "triton")
    };
    separately(torch.map(|torch| {
        let has_other_cuda_user = !survey.cuda_users.keys().all(leans_on_torch);
        Fault::new(
            Code::CpuOnlyTorch,
            TorchWithoutCuda { version: torch.version.clone(), has_other_cuda_user },
        )
        .of(survey.package_id("torch"))
        .follows_from([Cause::CpuOnlyTorch])
    }))
}

pub(super) fn missing(survey: &Survey) -> Groups<NoCudaBuild> {
    separately(survey.cuda_builds.iter().filter_map(|builds| {
        let wanted = builds.chosen.or(survey.torch_cuda())?.major_minor();
        let is_exact = builds.exact.is_some() || builds.chosen.is_some();
        let serves = |&(version, loads): &(Version, bool)| match builds.picks_a_file {
            true => loads && (version == wanted || !is_exact && version.major() == wanted.major()),
            // Another major shows in the libraries that it links to.
            false => version == wanted || version.major() != wanted.major(),
        };
        let missing =
            NoCudaBuild { wanted, builds: builds.clone(), has_gpu: !survey.target.gpus.is_empty() };
        let fault = Fault::new(Code::NoCudaBuild, missing)
            .of(builds.package.clone())
            .touching(["torch"])
            .follows_from([
                Cause::Extension(builds.package.name.clone()),
                Cause::Package("torch".into()),
            ]);
        (!builds.versions.iter().any(serves)).then_some(fault)
    }))
}
