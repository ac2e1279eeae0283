//! Fixes for a driver, kernels or a compiler that do not suit the target.

use super::{packages, torch};
use crate::checks::environment::driver::{Gap, MissingDriverSymbols, OldDriver, UnsupportedGpu};
use crate::checks::environment::gpu_code::NoGpuCode;
use crate::checks::{self, Fault, Fix, Problem, Severity, Step, old_severity, search_path};
use crate::cuda::{Capability, DeviceCode, ORIN_JOINS_DESKTOP};
use crate::machine::target::DriverSupplier;
use crate::matrix::toolkits;
use crate::source::paths::folder_of;
use crate::stack::survey::Survey;
use crate::text::list;
use crate::version::Version;

const ORIN_JETPACK: &str = "JetPack 7.2";

pub fn upgrade_driver(least: impl std::fmt::Display) -> Fix {
    Fix::advice(format!("upgrade the driver to {least} or later"))
}

/// Under WSL and on Jetson, a Linux driver package is the wrong thing to install.
fn upgrade_for(survey: &Survey, least: Version, cuda: impl std::fmt::Display) -> Fix {
    match survey.target.supplier {
        DriverSupplier::Linux => upgrade_driver(least),
        DriverSupplier::Windows => Fix::advice(format!(
            "upgrade the driver in Windows to branch {} or later, and restart WSL",
            least.major()
        )),
        DriverSupplier::JetPack => {
            Fix::advice(format!("upgrade to a JetPack with CUDA {cuda}, if this board has one"))
        }
    }
}

pub fn unsupported(&UnsupportedGpu { driver, branch, .. }: &UnsupportedGpu) -> Vec<Fix> {
    match driver.major() < branch {
        true => vec![upgrade_driver(branch)],
        false => vec![Fix::advice(format!("install branch {branch}, the last for this GPU"))],
    }
}

pub fn old_driver(faults: &[Fault<OldDriver>], survey: &Survey) -> Vec<Fix> {
    let old = &faults[0];
    let OldDriver { driver, cuda, least_driver, .. } = old.evidence;
    match &old.gap {
        Gap::Minor => Vec::from_iter(
            toolkits::toolkit(cuda).map(|toolkit| upgrade_for(survey, toolkit.driver, cuda)),
        ),
        Gap::Bridged(_) => vec![Fix::advice(format!(
            "upgrade the driver to {least_driver} or later, unless the GPU is a data centre model \
             and the library supports branch {}",
            list(driver.release().map(Version::major))
        ))],
        Gap::Major { spare_bridge } => {
            let bridge = spare_bridge.iter().map(|library| {
                let summary = "on a data centre GPU, use the forward-compatibility library";
                Fix::new(summary, [search_path::prepend_library_path(folder_of(library))])
            });
            let older = older_builds(faults, &format!("runs on {driver}"), survey);
            bridge.chain(older).chain([upgrade_for(survey, least_driver, cuda.major())]).collect()
        }
    }
}

/// Another torch is the whole answer only if every package that needs the newer CUDA moves with it.
fn older_builds(faults: &[Fault<OldDriver>], purpose: &str, survey: &Survey) -> Option<Fix> {
    let names = checks::package_names(faults);
    if names.contains(&"torch") && names.iter().all(|name| torch::follows_torch(name, survey)) {
        return torch::replace(survey, purpose);
    }
    packages::owners(&survey.environment, faults).first()?;
    Some(Fix::find_plan(format!("a stack that {purpose}"), &[]))
}

pub fn missing_driver_symbols(missing: &MissingDriverSymbols, survey: &Survey) -> Vec<Fix> {
    match survey.torch_cuda().and_then(toolkits::toolkit) {
        Some(toolkit)
            if missing.driver.release().is_some_and(|release| release < toolkit.driver) =>
        {
            vec![upgrade_driver(toolkit.driver)]
        }
        _ => vec![Fix::advice("upgrade the driver")],
    }
}

pub fn no_code(problem: &Problem, faults: &[Fault<NoGpuCode>], survey: &Survey) -> Vec<Fix> {
    let (position, weight) = old_severity::worst(problem);
    let (worst, gpu) = (&faults[position], faults[position].gpu);
    if weight.severity == Severity::Note {
        return Vec::new();
    }
    let is_jetson = gpu.needs_own_cubins(survey.target.cuda().or(survey.torch_cuda()));
    if worst.role.is_part_of_torch && is_jetson {
        return torch_for_jetson(worst, survey);
    }
    if worst.role.is_part_of_torch {
        let none = || {
            Fix::advice(format!(
                "no known release has {gpu} and suits this Python and driver: use a nightly, or build torch"
            ))
        };
        return vec![torch::replace(survey, &format!("has code for {gpu}")).unwrap_or_else(none)];
    }
    let mut fixes = Vec::from_iter(worst.too_new.map(|_| Fix::advice("upgrade the driver")));
    let Some(package) = worst
        .package
        .as_ref()
        .filter(|package| packages::is_published(&survey.environment, package))
    else {
        fixes.push(Fix::advice(format!("compile it for {gpu}")));
        fixes.extend(newer_jetpack(worst));
        return fixes;
    };
    let name = &package.name;
    // Published wheels seldom have a Jetson's cubins, whichever the release.
    if is_jetson {
        fixes.push(Fix::advice(format!("install a build of {name} for Jetson, which has {gpu}")));
        fixes.extend(worst.role.links_to_torch.then(|| {
            let steps = [architectures(gpu), Step::rebuild(package.pin())];
            Fix::new(format!("compile {name} for {gpu}, if its index has its source"), steps)
        }));
        fixes.extend(newer_jetpack(worst));
        return fixes;
    }
    fixes.push(packages::other_release(package, &format!("with code for {gpu}")));
    fixes
}

/// Makes torch's extension builder compile for this GPU.
pub fn architectures(gpu: Capability) -> Step {
    Step::set("TORCH_CUDA_ARCH_LIST", gpu.as_version().to_string())
}

fn torch_for_jetson(lack: &NoGpuCode, survey: &Survey) -> Vec<Fix> {
    let gpu = lack.gpu;
    let own_build = Fix::advice(format!(
        "install NVIDIA's torch for this JetPack, or build torch with TORCH_CUDA_ARCH_LIST={}: \
         a Jetson does not run cubins for desktop GPUs",
        gpu.as_version()
    ));
    let published = torch::replace(survey, &format!("runs on {gpu} from {ORIN_JETPACK} on"));
    [own_build].into_iter().chain(published.or_else(|| newer_jetpack(lack))).collect()
}

fn newer_jetpack(NoGpuCode { gpu, has, .. }: &NoGpuCode) -> Option<Fix> {
    let would_run = |code: &&DeviceCode| {
        matches!(code, DeviceCode::Cubin(_)) && code.runs_on(*gpu, Some(ORIN_JOINS_DESKTOP), None)
    };
    let code = has.iter().rfind(would_run).filter(|_| *gpu == Capability::ORIN)?;
    Some(Fix::advice(format!("upgrade to {ORIN_JETPACK} or later, whose driver runs {code}")))
}
