//! The target's driver, held against the CUDA that the environment uses and against its GPUs.

use std::cmp::Reverse;
use std::path::PathBuf;

use itertools::Itertools;

use crate::checks::fault::{Fault, Groups, by_package, grouped, separately};
use crate::checks::{Cause, Code, Omission};
use crate::cuda::Capability;
use crate::machine::target::Driver;
use crate::matrix::{gpus, toolkits};
use crate::stack::survey::{SharedObject, Survey};
use crate::version::Version;

/// Something that is newer than the tables in `matrix/`.
#[derive(Debug, Clone)]
pub enum UnknownVersion {
    Driver(Version),
    Cuda(Version),
    Gpu(Capability),
}

/// A GPU that the driver does not know yet, or any more.
#[derive(Debug, Clone)]
pub struct UnsupportedGpu {
    pub driver: Version,
    pub gpu: Capability,
    /// The first or last branch that supports it, whichever is nearer.
    pub branch: u32,
}

/// A package that uses a newer CUDA than the driver supports.
#[derive(Debug, Clone)]
pub struct OldDriver {
    pub driver: Driver,
    pub cuda: Version,
    /// The oldest driver for that CUDA major.
    pub least_driver: Version,
    /// The newest CUDA that the driver fully supports.
    pub supported: Option<Version>,
    pub gap: Gap,
}

/// How far a driver is behind a package's CUDA.
#[derive(Debug, Clone)]
pub enum Gap {
    /// Compiled kernels run, and newer PTX does not.
    Minor,
    /// A major, which this forward-compatibility library would be loaded to bridge.
    Bridged(PathBuf),
    /// A major. A forward-compatibility library may lie off the search path.
    Major { spare_bridge: Option<PathBuf> },
}

/// Functions of libcuda that a file binds to, and the target's does not export.
#[derive(Debug, Clone)]
pub struct MissingDriverSymbols {
    pub driver: Driver,
    pub file: String,
    pub symbols: Vec<String>,
}

pub(super) fn omission(survey: &Survey) -> Option<Omission> {
    match (survey.target.known_driver(), &survey.target.driver_exports) {
        _ if !survey.uses_cuda => None,
        (None, _) => Some(Omission::NoDriver),
        (_, None) => Some(Omission::NoDriverExports),
        _ => None,
    }
}

pub(super) fn unknown_versions(survey: &Survey) -> Groups<UnknownVersion> {
    let driver = driver_in_use(survey);
    let cudas =
        survey.cuda_users.values().copied().sorted().rev().dedup_by(|a, b| a.major() == b.major());
    let cudas = cudas.filter(|cuda| {
        survey.target.known_driver().is_some() && toolkits::least_driver(cuda.major()).is_none()
    });
    let gpus =
        survey.target.capabilities().into_iter().filter(|&gpu| gpus::generation(gpu).is_none());
    let driver =
        driver.filter(|&driver| toolkits::is_newer_than_table(driver)).map(UnknownVersion::Driver);
    let all = driver
        .into_iter()
        .chain(cudas.map(UnknownVersion::Cuda))
        .chain(gpus.map(UnknownVersion::Gpu));
    separately(all.map(|unknown| Fault::new(Code::UnknownVersion, unknown)))
}

pub(super) fn unsupported_gpus(survey: &Survey) -> Groups<UnsupportedGpu> {
    let of_gpu = |gpu| {
        let (driver, generation) = (driver_in_use(survey)?, gpus::generation(gpu)?);
        let first = toolkits::toolkit(generation.first_cuda).map(|toolkit| toolkit.driver.major());
        let (code, branch) = match (first, generation.last_branch) {
            (Some(first), _) if driver.major() < first => (Code::DriverTooOld, first),
            (_, Some(last)) if driver.major() > last => (Code::DriverDroppedGpu, last),
            _ => return None,
        };
        Some(Fault::new(code, UnsupportedGpu { driver, gpu, branch }).likely_if(true))
    };
    separately(survey.target.capabilities().into_iter().filter_map(of_gpu))
}

/// One problem for each CUDA major. The driver for the newest serves the others too.
pub(super) fn too_old(survey: &Survey) -> Groups<OldDriver> {
    let newest = survey.cuda_users.values().map(|cuda| cuda.major()).max();
    let users = survey.cuda_users.iter().sorted_by_key(|(name, _)| *name != "torch");
    let faults = users.filter_map(|(name, &cuda)| {
        let old = old_driver(survey, cuda)?;
        let code = match old.gap {
            Gap::Minor => Code::DriverOlderThanRuntime,
            Gap::Bridged(_) => Code::ForwardCompatibility,
            Gap::Major { .. } => Code::DriverTooOld,
        };
        let fault = Fault::new(code, old)
            .of(survey.package_id(name))
            .likely_if(code == Code::ForwardCompatibility);
        Some(match Some(cuda.major()) == newest {
            true => fault.explains([Cause::Driver]),
            false => fault.follows_from([Cause::Driver]),
        })
    });
    grouped(faults, |fault| Reverse(fault.cuda.major()))
}

pub(super) fn missing_symbols(survey: &Survey) -> Groups<MissingDriverSymbols> {
    let of_object = |object: &SharedObject| {
        let (driver, exports) = survey
            .target
            .known_driver()
            .filter(|_| survey.uses_cuda)
            .zip(survey.target.driver_exports.as_ref())?;
        let symbols = object
            .driver_imports
            .iter()
            .filter(|symbol| !exports.contains(*symbol))
            .cloned()
            .collect_vec();
        let missing = MissingDriverSymbols { driver, file: object.file.relative.clone(), symbols };
        (!missing.symbols.is_empty())
            .then(|| Fault::new(Code::DriverLacksSymbol, missing).in_object(object))
    };
    let loading = survey.objects.iter().filter(|object| !object.fails() && object.need.is_some());
    by_package(loading.filter_map(of_object))
}

fn old_driver(survey: &Survey, cuda: Version) -> Option<OldDriver> {
    let target = &survey.target;
    let (driver, least_driver) = (target.known_driver()?, toolkits::least_driver(cuda.major())?);
    let supported = target.cuda();
    let gap = if target.runs_major(cuda.major())? {
        let is_exact = !target.driver.is_some_and(toolkits::is_newer_than_table);
        supported.filter(|&supported| supported < cuda && is_exact)?;
        Gap::Minor
    } else {
        let bridges = survey.driver_copies.iter().filter(|copy| {
            target.driver.is_some_and(|release| copy.may_bridge(release))
                && copy.version >= Some(least_driver)
        });
        match bridges.max_by_key(|copy| copy.wins).filter(|_| !target.has_consumer_gpu()) {
            Some(copy) if copy.wins || survey.is_image => Gap::Bridged(copy.path.clone()),
            spare => Gap::Major { spare_bridge: spare.map(|copy| copy.path.clone()) },
        }
    };
    Some(OldDriver { driver, cuda, least_driver, supported, gap })
}

fn driver_in_use(survey: &Survey) -> Option<Version> {
    survey.target.driver.filter(|_| survey.uses_cuda)
}
