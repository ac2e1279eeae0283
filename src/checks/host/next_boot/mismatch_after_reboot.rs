//! `mismatch-after-reboot`: the module that the next boot loads differs in release from libcuda.

use crate::checks::host::fixes::packages;
use crate::checks::host::shared::{Library, LoadBlocker, ModuleOnDisk};
use crate::checks::{Check, Code, Finding, Findings, Skipped};
use crate::machine::host::{DriverInstallation, Host, Kernel};

pub fn check(host: &Host, installation: &DriverInstallation) -> Findings {
    let skip = |reason: &str| Findings::of(Skipped::new(Check::NextBoot, reason));
    let Some(next) = installation.next_boot_kernel() else {
        return skip("no kernel was seen in /boot");
    };
    if let Some(module) = next.module.as_ref().filter(|module| module.version.is_none()) {
        let why = module.error.clone().unwrap_or_else(|| format!("{} gives none", module.path));
        return skip(&format!("the version of the module on disk is unknown: {why}"));
    }
    // The release of a module that will not load is beside the point.
    Findings::of(mismatch(host, next).filter(|_| LoadBlocker::find(host, next).is_none()))
}

fn mismatch(host: &Host, next: &Kernel) -> Option<Finding> {
    let (module, library) = (next.module.as_ref()?, host.libcuda().filter(|it| !it.is_compat)?);
    let (on_disk, libcuda) = (module.version?, library.version?);
    let message = format!("after a reboot the module will be {on_disk}, but libcuda is {libcuda}");
    (on_disk != libcuda).then(|| {
        Finding::warning(Code::MismatchAfterReboot, message)
            .detail("module", &module.path)
            .detail("libcuda", &library.path)
            .detail("so", "cuInit will return 803 or 804")
            .evidence(Library { library: &library.path, library_version: library.version })
            .evidence(ModuleOnDisk { kernel: &next.release, module_on_disk: on_disk })
            .fix(packages::align_releases(host, next))
    })
}
