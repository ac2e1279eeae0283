//! Words for a driver, kernels or a compiler that do not suit the target.

use itertools::Itertools;

use super::evidence::Evidence;
use crate::checks::environment::driver::{
    Gap, MissingDriverSymbols, OldDriver, UnknownVersion, UnsupportedGpu,
};
use crate::checks::environment::gpu_code::NoGpuCode;
use crate::checks::{Fault, Finding, Severity, package_names};
use crate::cuda::DeviceCode;
use crate::text::{list, some};

pub fn unknown_version(finding: Finding, unknown: &UnknownVersion) -> Finding {
    finding.message(match unknown {
        UnknownVersion::Driver(driver) => format!(
            "driver {driver} is newer than stackcheck's tables, and is taken to run all in them"
        ),
        UnknownVersion::Cuda(cuda) => format!(
            "CUDA {cuda} is not in stackcheck's tables, so the driver that it needs is unknown"
        ),
        UnknownVersion::Gpu(gpu) => {
            format!("{gpu} is not in stackcheck's tables; the general rules were applied")
        }
    })
}

pub fn unsupported(
    finding: Finding,
    &UnsupportedGpu { driver, gpu, branch }: &UnsupportedGpu,
) -> Finding {
    let message = match driver.major() < branch {
        true => format!("driver {driver} is older than {gpu}, which came with branch {branch}"),
        false => format!("driver {driver} no longer supports {gpu}"),
    };
    finding.message(message).evidence(Evidence::UnsupportedGpu { driver, gpu })
}

pub fn old_driver(finding: Finding, faults: &[Fault<OldDriver>]) -> Finding {
    let OldDriver { driver, cuda, least_driver, supported, ref gap } = faults[0].evidence;
    let users = package_names(faults);
    let finding = finding
        .evidence(Evidence::OldDriver { driver: driver.release(), cuda, least_driver })
        .evidence(Evidence::Packages { packages: &users });
    match gap {
        Gap::Minor => finding.message(format!(
            "{} supports CUDA {}, and {} uses {cuda}: compiled kernels run, newer PTX does not",
            driver.release().map_or("the driver".into(), |_| driver.to_string()),
            list(supported),
            users[0]
        )),
        Gap::Bridged(library) => finding.message(format!(
            "{driver} is too old for CUDA {cuda}, which can run only through {}",
            library.display()
        )),
        Gap::Major { .. } => {
            let what = format!("the CUDA {} of {}", cuda.major(), some(&users, 2));
            let needs = driver.release().map(|_| format!(", which needs {least_driver} or later"));
            finding
                .message(format!("{driver} is too old for {what}{}", needs.unwrap_or_default()))
                .details("supports", supported.map(|cuda| format!("CUDA {cuda}")))
        }
    }
}

pub fn missing_driver_symbols(finding: Finding, faults: &[Fault<MissingDriverSymbols>]) -> Finding {
    let symbols = faults.iter().flat_map(|fault| &fault.symbols).unique().collect_vec();
    let files = faults.iter().map(|fault| fault.file.clone()).collect_vec();
    let (package, driver) = (faults[0].title(), faults[0].driver);
    finding
        .message(format!("{package} needs {}, which {driver} does not have", some(&symbols, 2)))
        .detail("needs", list(&symbols))
        .evidence(Evidence::DriverSymbols { symbols })
        .evidence(Evidence::Files { files: &files })
        .details("in", files)
}

pub fn no_code(finding: Finding, faults: &[Fault<NoGpuCode>], worst: &Fault<NoGpuCode>) -> Finding {
    let NoGpuCode { gpu, path, file, has, too_new, .. } = &worst.evidence;
    let lacks =
        if finding.severity == Severity::Note { "some kernels that are not" } else { "no code" };
    finding
        .message(format!("{} has {lacks} for {gpu}", worst.title()))
        .at(path, None)
        .detail("file", file)
        .detail("has", has.iter().map(DeviceCode::to_string).unique().join(", "))
        .details(
            "but",
            too_new.map(|ptx| format!("the driver cannot compile its PTX ({})", String::from(ptx))),
        )
        .evidence(Evidence::GpuCode { gpu: *gpu, has })
        .evidence(Evidence::Files {
            files: &faults.iter().map(|fault| fault.file.clone()).collect_vec(),
        })
}
