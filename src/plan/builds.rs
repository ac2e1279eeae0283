//! Fixes for a package that lacks a build for the GPU, or for torch's CUDA version.

use super::{packages, torch};
use crate::checks::environment::builds::NoCudaBuild;
use crate::checks::{Fix, Step};
use crate::stack::survey::Survey;

pub fn cuda_torch(survey: &Survey) -> Vec<Fix> {
    let advice =
        || Fix::advice("install a CUDA build of torch that suits this Python, driver and GPU");
    vec![torch::replace(survey, "has CUDA").unwrap_or_else(advice)]
}

pub fn missing(NoCudaBuild { wanted, builds, .. }: &NoCudaBuild) -> Vec<Fix> {
    let (package, name) = (&builds.package, &builds.package.name);
    if !builds.picks_a_file {
        return vec![Fix::new(
            format!("install the build of {name} for CUDA {wanted}"),
            [torch::variant_of(package, *wanted)],
        )];
    }
    if builds.chosen.is_some() {
        let unset = Step::SetVariable { name: "BNB_CUDA_VERSION".into(), value: None };
        return vec![Fix::new("let it go by torch's CUDA version", [unset])];
    }
    let upgrade = Fix::new(
        format!("upgrade {name} to a release for CUDA {wanted}"),
        [packages::upgrade(package)],
    );
    let near = builds
        .versions
        .iter()
        .filter(|(version, loads)| *loads && version.major() == wanted.major())
        .max();
    let choose = near.filter(|_| name == "bitsandbytes").map(|(version, _)| {
        Fix::new(
            format!("use its build for CUDA {version}"),
            [Step::set("BNB_CUDA_VERSION", format!("{}{}", version.major(), version.minor()))],
        )
    });
    [upgrade].into_iter().chain(choose).collect()
}
