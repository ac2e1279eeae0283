//! `unknown-version`: a driver, CUDA version or GPU that is newer than the built-in tables.

use itertools::Itertools;

use crate::checks::{Code, Finding};
use crate::matrix::{gpus, toolkits};
use crate::stack::survey::Survey;

pub fn check(survey: &Survey) -> Vec<Finding> {
    let target = &survey.target;
    let driver = target.driver.filter(|&it| survey.uses_cuda && toolkits::is_newer_than_table(it));
    let driver = driver.map(|driver| {
        format!(
            "driver {driver} is newer than stackcheck's tables, and is taken to run all in them"
        )
    });
    let cudas = survey
        .cuda_version_by_package
        .values()
        .sorted()
        .rev()
        .dedup_by(|a, b| a.major() == b.major());
    let cudas = cudas
        .filter(|it| target.known_driver().is_some() && toolkits::min_driver(it.major()).is_none())
        .map(|cuda| {
            format!(
                "CUDA {cuda} is not in stackcheck's tables, so the driver that it needs is unknown"
            )
        });
    let gpus = (target.capabilities().into_iter())
        .filter(|&gpu| gpus::generation(gpu).is_none())
        .map(|gpu| format!("{gpu} is not in stackcheck's tables; the general rules were applied"));
    let messages = driver.into_iter().chain(cudas).chain(gpus);
    messages.map(|message| Finding::note(Code::UnknownVersion, message)).collect()
}
