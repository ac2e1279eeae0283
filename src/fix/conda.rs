//! Rewrites the steps on conda's packages as conda commands, since pip would overwrite files that
//! conda still counts as its own.

use itertools::{Either, Itertools};

use crate::checks::environment::package_fixes::{conda_channels, conda_pin, conda_spec};
use crate::checks::{Code, Fix, Step};
use crate::packaging::Install;
use crate::python::inspect::requirement_name;
use crate::python::requirements::Requirement;
use crate::python::{CondaPackage, Environment};
use crate::text::list;

/// Returns `fix`, which is for a finding with `code`, with conda's packages delegated to conda.
pub fn delegate(fix: Fix, code: Code, environment: &Environment) -> Fix {
    // These faults are fixed by any CUDA build that the driver supports.
    let any_cuda = matches!(code, Code::CpuOnlyTorch | Code::DriverTooOld);
    let steps = fix.steps.into_iter().flat_map(|step| split_step(step, environment, any_cuda));
    Fix { steps: steps.flatten().collect(), ..fix }
}

/// Returns conda's part of a step, then the rest.
fn split_step(step: Step, environment: &Environment, any_cuda: bool) -> [Option<Step>; 2] {
    let partition_by_owner = |lines: &[String]| -> (Vec<(&CondaPackage, String)>, Vec<String>) {
        lines.iter().cloned().partition_map(|line| {
            match environment.conda_package(&requirement_name(&line)) {
                Some(package) => Either::Left((package, line)),
                None => Either::Right(line),
            }
        })
    };
    match step {
        Step::Install(install) if !install.from_source => {
            let (owned, packages) = partition_by_owner(&install.packages);
            let specs = owned.iter().map(|(package, line)| {
                let versions = list(Requirement::parse(line).map(|it| it.versions));
                match install.reinstall {
                    true => conda_pin(package),
                    false => conda_spec(package, &versions, any_cuda),
                }
            });
            let by_conda = (!owned.is_empty()).then(|| Step::CondaInstall {
                packages: specs.collect(),
                reinstall: install.reinstall,
                channels: conda_channels(owned.iter().map(|(package, _)| *package)),
            });
            let rest = Install { packages, along: partition_by_owner(&install.along).1, ..install };
            [by_conda, (!rest.packages.is_empty()).then_some(Step::Install(rest))]
        }
        Step::Uninstall { packages } => {
            let (owned, packages) = partition_by_owner(&packages);
            let names = owned.iter().map(|(package, _)| package.name.clone()).collect_vec();
            let by_conda = (!names.is_empty()).then_some(Step::CondaRemove { packages: names });
            [by_conda, (!packages.is_empty()).then_some(Step::Uninstall { packages })]
        }
        other => [None, Some(other)],
    }
}
