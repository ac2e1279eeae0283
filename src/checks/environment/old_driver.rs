//! `driver-too-old`, `driver-older-than-runtime` and `forward-compatibility`: a package that uses a
//! newer CUDA than the target's driver supports.

use std::cmp::Reverse;
use std::path::PathBuf;

use itertools::Itertools;
use serde::Serialize;

use crate::checks::environment::package_fixes;
use crate::checks::{
    Cause, Code, Fault, Finding, Fix, Remedy, SeverityRule, TorchGoal, describe_groups, group_by,
    package_names, search_path,
};
use crate::machine::target::{Driver, DriverSupplier};
use crate::matrix::toolkits;
use crate::python::torch::variant::is_companion;
use crate::source::paths;
use crate::stack::survey::Survey;
use crate::text::{list, list_first};
use crate::version::Version;

const MINOR_VERSION: SeverityRule =
    SeverityRule::warning("minor-version-compatibility", "only newer PTX fails");
const FORWARD_COMPATIBILITY: SeverityRule =
    SeverityRule::warning("forward-compatibility", "a library bridges the gap on data centre GPUs");

#[derive(Debug, Clone)]
struct OldDriver {
    driver: Driver,
    cuda: Version,
    /// The oldest driver that runs the major version of `cuda`.
    min_driver: Version,
    gap: Gap,
}

/// How far the driver is behind a package's CUDA.
#[derive(Debug, Clone)]
enum Gap {
    /// By minor versions. Compiled kernels run, and newer PTX does not.
    Minor,
    /// By a major version, which this forward-compatibility library would be loaded to bridge.
    Bridged(PathBuf),
    /// By a major version. A forward-compatibility library may be installed off the search path.
    Major { unused_compat: Option<PathBuf> },
}

#[derive(Serialize)]
struct Evidence<'a> {
    driver: Option<Version>,
    cuda: Version,
    least_driver: Version,
    packages: &'a [&'a str],
}

/// Reports each CUDA major once. The driver for the newest one also runs the others.
pub fn check(survey: &Survey) -> Vec<Finding> {
    let newest = survey.cuda_version_by_package.values().map(|cuda| cuda.major()).max();
    let users = survey.cuda_version_by_package.iter().sorted_by_key(|(name, _)| *name != "torch");
    let faults = users.filter_map(|(name, &cuda)| {
        let old = compare(survey, cuda)?;
        let fault = match old.gap {
            Gap::Minor => Fault::new(Code::DriverOlderThanRuntime, old).rule(MINOR_VERSION),
            Gap::Bridged(_) => Fault::new(Code::ForwardCompatibility, old)
                .rule(FORWARD_COMPATIBILITY)
                .likely_if(true),
            Gap::Major { .. } => Fault::new(Code::DriverTooOld, old),
        };
        let remedy = if name == "torch" { Remedy::OtherTorch } else { Remedy::Older };
        let fault = fault.in_package(survey.package_id(name)).remedies([remedy]);
        Some(match Some(cuda.major()) == newest {
            true => fault.explains([Cause::Driver]),
            false => fault.follows_from([Cause::Driver]),
        })
    });
    describe_groups(group_by(faults, |fault| Reverse(fault.cuda.major())), survey, describe)
}

fn compare(survey: &Survey, cuda: Version) -> Option<OldDriver> {
    let target = &survey.target;
    let (driver, min_driver) = (target.known_driver()?, toolkits::min_driver(cuda.major())?);
    let gap = if target.supports_cuda_major(cuda.major())? {
        let is_exact = !target.driver.is_some_and(toolkits::is_newer_than_table);
        target.cuda().filter(|&supported| supported < cuda && is_exact)?;
        Gap::Minor
    } else {
        let compat_copies = survey.driver_copies.iter().filter(|copy| {
            target.driver.is_some_and(|it| copy.may_support_driver(it))
                && copy.version >= Some(min_driver)
        });
        match compat_copies
            .max_by_key(|copy| copy.is_selected)
            .filter(|_| !target.has_consumer_gpu())
        {
            Some(copy) if copy.is_selected || survey.is_image => Gap::Bridged(copy.path.clone()),
            unused => Gap::Major { unused_compat: unused.map(|copy| copy.path.clone()) },
        }
    };
    Some(OldDriver { driver, cuda, min_driver, gap })
}

fn describe(faults: &[Fault<OldDriver>], survey: &Survey) -> Finding {
    let OldDriver { driver, cuda, min_driver, ref gap } = faults[0].evidence;
    let (packages, supported) = (&package_names(faults), survey.target.cuda());
    let finding = match gap {
        Gap::Minor => {
            let message = format!(
                "{} supports CUDA {}, and {} uses {cuda}: compiled kernels run, newer PTX does not",
                driver.release().map_or("the driver".into(), |_| driver.to_string()),
                list(supported),
                packages[0]
            );
            let upgrade = toolkits::toolkit(cuda).map(|it| upgrade_driver(survey, it.driver, cuda));
            Finding::from_faults(faults, message).fixes(upgrade)
        }
        Gap::Bridged(library) => {
            let (library, branch) = (library.display(), list(driver.release().map(Version::major)));
            let message = format!(
                "{driver} is too old for CUDA {cuda}, which can run only through {library}"
            );
            Finding::from_faults(faults, message).fix(Fix::advice(format!(
                "upgrade the driver to {min_driver} or later, unless the GPU is a data centre model \
                 and the library supports branch {branch}"
            )))
        }
        Gap::Major { unused_compat } => {
            let (major, users) = (cuda.major(), list_first(packages, 2));
            let needs =
                list(driver.release().map(|_| format!(", which needs {min_driver} or later")));
            let message = format!("{driver} is too old for the CUDA {major} of {users}{needs}");
            let use_compat = unused_compat.as_deref().map(|library| {
                let summary = "on a data centre GPU, use the forward-compatibility library";
                Fix::new(summary, [search_path::prepend_library_path(paths::parent(library))])
            });
            let older_program =
                supported.filter(|_| survey.environment.installation.is_program).map(|it| {
                    Fix::advice(format!("use a build of the program for CUDA {}", it.major()))
                });
            Finding::from_faults(faults, message)
                .details("supports", supported.map(|cuda| format!("CUDA {cuda}")))
                .fixes(use_compat)
                .fixes(older_packages(faults, survey))
                .fix(upgrade_driver(survey, min_driver, major))
                .fixes(older_program)
        }
    };
    let driver = driver.release();
    finding.evidence(Evidence { driver, cuda, least_driver: min_driver, packages })
}

/// Another torch is a complete fix only if every package that needs the newer CUDA moves with it.
fn older_packages(faults: &[Fault<OldDriver>], survey: &Survey) -> Option<Fix> {
    let (names, packages) = (package_names(faults), &survey.environment.packages);
    let goal = format!("runs on {}", faults[0].driver);
    let search = Fix::find_plan(format!("a stack that {goal}"), &[]);
    if let Some(torch) = packages.get("torch").filter(|_| names.contains(&"torch")) {
        let dependencies = torch.dependencies(packages);
        if names.iter().all(|&it| it == "torch" || is_companion(it) || dependencies.contains(it)) {
            return Some(search.or_other_torch(TorchGoal::Suit(goal)));
        }
    }
    (!package_fixes::published(faults, survey).is_empty()).then_some(search)
}

/// Under WSL and on Jetson, the driver does not come from a Linux driver package.
fn upgrade_driver(survey: &Survey, min_driver: Version, cuda: impl std::fmt::Display) -> Fix {
    match survey.target.supplier {
        DriverSupplier::Linux => Fix::upgrade_driver(min_driver),
        DriverSupplier::Windows => Fix::advice(format!(
            "upgrade the driver in Windows to branch {} or later, and restart WSL",
            min_driver.major()
        )),
        DriverSupplier::JetPack => {
            Fix::advice(format!("upgrade to a JetPack with CUDA {cuda}, if this board has one"))
        }
    }
}
