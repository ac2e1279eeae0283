//! `driver-mismatch`, `compat-library-unusable`: libcuda and the kernel module differ in release.

use serde::Serialize;

use super::PossibleCause;
use crate::checks::host::fixes::libraries;
use crate::checks::host::shared::{ModuleOnDisk, with_library};
use crate::checks::{Code, Finding};
use crate::machine::host::{DriverLibrary, Host};
use crate::matrix::gpus;
use crate::version::Version;

const CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE: i32 = 804;

pub const CAUSE: PossibleCause =
    PossibleCause { name: "a libcuda of another release", results: &[803, 804], can_check, check };

#[derive(Serialize)]
struct Evidence {
    module_version: Version,
}

fn can_check(host: &Host) -> bool {
    host.driver_version().is_some() && host.libcuda().is_some_and(|it| it.version.is_some())
}

fn check(host: &Host) -> Option<Finding> {
    let (module, library) = (host.driver_version()?, host.libcuda()?);
    let version = library.version.filter(|version| *version != module)?;
    let finding = if library.is_compat {
        let reason = why_compat_fails(host, library, module)?;
        let message = format!("the forward-compatibility libcuda {version} {reason}");
        Finding::error(Code::CompatLibraryUnusable, message).fixes(libraries::bypass(host, library))
    } else {
        mismatch(host, version, module).fixes(libraries::match_module(host, library))
    };
    let finding = with_library(finding, library).detail("module", module.to_string());
    let finding = finding.evidence(Evidence { module_version: module });
    Some(if host.cuda_init().is_some() { finding } else { finding.likely() })
}

/// Tells an upgrade that only needs a reboot from one that went wrong, by the module on disk.
fn mismatch(host: &Host, libcuda: Version, loaded: Version) -> Finding {
    let next_kernel =
        host.installation.as_ref().and_then(|installation| installation.next_boot_kernel());
    let on_disk = next_kernel.and_then(ModuleOnDisk::from_kernel);
    let message = match on_disk.is_some_and(|it| it.module_on_disk == libcuda) {
        true => {
            format!("driver {libcuda} is installed, but the module of {loaded} is still loaded")
        }
        false => format!("libcuda is {libcuda}, but the kernel module is {loaded}"),
    };
    let finding = Finding::error(Code::DriverMismatch, message);
    let Some(on_disk) = on_disk else { return finding };
    let line = format!("{}, for kernel {}", on_disk.module_on_disk, on_disk.kernel);
    finding.detail("on disk", line).evidence(on_disk)
}

fn why_compat_fails(host: &Host, library: &DriverLibrary, module: Version) -> Option<String> {
    let mut models = host.pci.bound().flat_map(|card| &card.model);
    let has_unsupported_gpu = host.cuda_init() == Some(CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE)
        || models.any(|name| gpus::is_consumer(name));
    let runs_on_branch = library.branches.is_empty() || library.branches.contains(&module.major());
    if library.version? < module {
        Some(format!("is older than the driver, {module}"))
    } else if has_unsupported_gpu {
        Some("works only on data centre GPUs and some professional ones".into())
    } else if host.cuda_init().is_some() || !runs_on_branch {
        Some(format!("does not run on branch {} of the driver", module.major()))
    } else {
        None
    }
}
