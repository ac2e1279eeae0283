//! `cpu-only-torch`: a torch without CUDA, where the target has a GPU.

use serde::Serialize;

use crate::checks::{Cause, Code, Fault, Finding, Fix, Remedy, SeverityRule, TorchGoal};
use crate::stack::survey::Survey;

const GPU_IS_FOR_ANOTHER: SeverityRule =
    SeverityRule::warning("gpu-is-for-another", "another package can use the GPU");

#[derive(Serialize)]
struct Evidence<'a> {
    installed_torch: &'a str,
}

pub fn check(survey: &Survey) -> Option<Finding> {
    let torch = survey.torch().filter(|it| it.cuda.is_none() && !survey.target.gpus.is_empty())?;
    // Beside JAX, for example, torch may only be there to load the data.
    let has_other_cuda_user = survey.cuda_version_by_package.keys().any(|name| {
        name != "triton"
            && survey.environment.packages.get(name).is_some_and(|it| !it.declares("torch"))
    });
    let advice =
        Fix::advice("install a CUDA build of torch that suits this Python, driver and GPU");
    let finding = Fault::new(Code::CpuOnlyTorch, ())
        .in_package(survey.package_id("torch"))
        .rule_if(has_other_cuda_user, GPU_IS_FOR_ANOTHER)
        .follows_from([Cause::CpuOnlyTorch])
        .remedies([Remedy::OtherTorch])
        .finding(format!("torch {} has no CUDA, and cannot use the GPU", torch.version))
        .evidence(Evidence { installed_torch: &torch.version });
    Some(finding.fix(advice.or_other_torch(TorchGoal::Suit("has CUDA".into()))))
}
