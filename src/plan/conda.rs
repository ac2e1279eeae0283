//! Hands each step on one of conda's packages to conda. pip would overwrite files that conda still
//! counts as its own.

use std::sync::LazyLock;

use itertools::{Either, Itertools};
use regex::Regex;

use crate::checks::Step;
use crate::packaging::Install;
use crate::python::inspect::name_in;
use crate::python::requirements::Requirement;
use crate::python::torch::public_version;
use crate::python::{CondaPackage, Environment};

/// The part of a build's name that says what it runs on, as in `cuda129_mkl` or `py311_cu121`.
static FLAVOUR: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"cu(?:da)?1\d|cpu").expect("the pattern is valid"));

/// `wants_cuda` says that a build for the CPU is to be left for one with CUDA, or one CUDA major
/// for whichever the driver runs.
pub fn route(step: Step, environment: &Environment, wants_cuda: bool) -> Vec<Step> {
    let by_owner = |lines: &[String]| -> (Vec<(&CondaPackage, String)>, Vec<String>) {
        lines.iter().cloned().partition_map(|line| {
            match environment.conda_package(&name_in(&line)) {
                Some(package) => Either::Left((package, line)),
                None => Either::Right(line),
            }
        })
    };
    match step {
        Step::Install(install) if !install.from_source => {
            let (condas, packages) = by_owner(&install.packages);
            let specs = condas.iter().map(|(package, line)| match install.reinstall {
                true => exactly(package),
                false => spec(package, line, wants_cuda),
            });
            let of_conda = (!condas.is_empty()).then(|| Step::CondaInstall {
                packages: specs.collect(),
                reinstall: install.reinstall,
                channels: channels(condas.iter().map(|(package, _)| *package)),
            });
            let rest =
                (!packages.is_empty()).then_some(Step::Install(Install { packages, ..install }));
            of_conda.into_iter().chain(rest).collect()
        }
        Step::Uninstall { packages } => {
            let (condas, packages) = by_owner(&packages);
            let names = condas.iter().map(|(package, _)| package.name.clone()).collect_vec();
            let of_conda = (!names.is_empty()).then_some(Step::CondaRemove { packages: names });
            of_conda
                .into_iter()
                .chain((!packages.is_empty()).then_some(Step::Uninstall { packages }))
                .collect()
        }
        other => vec![other],
    }
}

pub fn upgrade(package: &CondaPackage) -> Step {
    let packages = vec![spec(package, &format!("a>{}", package.version), false)];
    Step::CondaInstall { packages, reinstall: false, channels: channels([package]) }
}

pub fn exactly(CondaPackage { name, version, build, .. }: &CondaPackage) -> String {
    [name, version, build].into_iter().filter(|part| !part.is_empty()).join("=")
}

pub fn channels<'a>(packages: impl IntoIterator<Item = &'a CondaPackage>) -> Vec<String> {
    packages.into_iter().filter_map(|package| package.channel.clone()).unique().collect()
}

/// conda has its own names, such as `pytorch`, and a build's name in place of a local version.
fn spec(package: &CondaPackage, requirement: &str, wants_cuda: bool) -> String {
    let versions = Requirement::under_any_marker(requirement)
        .map(|it| it.versions.to_string())
        .unwrap_or_default();
    let versions = public_version(&versions).replace(' ', "");
    match FLAVOUR.find(&package.build) {
        Some(flavour) => {
            let flavour = if wants_cuda { "cuda" } else { flavour.as_str() };
            format!(
                "{} {} *{flavour}*",
                package.name,
                if versions.is_empty() { "*" } else { &versions }
            )
        }
        None => format!("{}{versions}", package.name),
    }
}
