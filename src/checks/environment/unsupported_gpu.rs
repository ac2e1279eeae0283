//! `driver-too-old` and `driver-dropped-gpu`: a GPU that the target's driver does not support.

use serde::Serialize;

use crate::checks::{Code, Finding, Fix};
use crate::cuda::Capability;
use crate::matrix::{gpus, toolkits};
use crate::stack::survey::Survey;
use crate::version::Version;

#[derive(Serialize)]
struct Evidence {
    driver: Version,
    gpu: Capability,
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    let driver = survey.target.driver.filter(|_| survey.uses_cuda);
    survey.target.capabilities().into_iter().filter_map(|gpu| check_gpu(driver?, gpu)).collect()
}

fn check_gpu(driver: Version, gpu: Capability) -> Option<Finding> {
    let generation = gpus::generation(gpu)?;
    let first_branch = toolkits::toolkit(generation.first_cuda).map(|it| it.driver.major());
    let finding = match (first_branch, generation.last_branch) {
        (Some(first), _) if driver.major() < first => {
            let message =
                format!("driver {driver} is older than {gpu}, which came with branch {first}");
            Finding::error(Code::DriverTooOld, message).fix(Fix::upgrade_driver(first))
        }
        (_, Some(last)) if driver.major() > last => Finding::error(
            Code::DriverDroppedGpu,
            format!("driver {driver} no longer supports {gpu}"),
        )
        .fix(Fix::advice(format!("install branch {last}, the last for this GPU"))),
        _ => return None,
    };
    Some(finding.likely().evidence(Evidence { driver, gpu }))
}
