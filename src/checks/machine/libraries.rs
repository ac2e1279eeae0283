//! Causes in the driver's user-space libraries.

use std::path::Path;

use super::evidence::Evidence;
use super::library_fixes::{install_libraries, match_module, pass_over};
use crate::checks::{Cause, Code, Confidence, Finding, Fix, Step, search_path};
use crate::machine::host::{DriverLibrary, Host, LIBCUDA, Platform};
use crate::matrix::{gpus, result_codes};
use crate::version::Version;

/// Takes in the findings about binaries that cannot find libcuda.
pub(super) fn explains_libcuda(finding: Finding) -> Finding {
    finding.explains([Cause::Library(LIBCUDA.into())])
}

pub(super) fn missing(host: &Host) -> Option<Finding> {
    let libraries = host.libraries.as_ref().filter(|libraries| libraries.cuda.is_none())?;
    let message = format!("the loader finds no usable {LIBCUDA}");
    let finding = Finding::error(Code::DriverLibraryMissing, message)
        .details("module", host.driver_version().map(|version| format!("{version} is loaded")))
        .details("off the path", libraries.unsearched_cuda.iter().map(|copy| copy.path.clone()))
        .details("unusable", libraries.unusable_cuda.clone())
        .evidence(Evidence::UnusableCopies { unusable: &libraries.unusable_cuda })
        .fixes(install_libraries(host))
        .fix(Fix::new("look for a copy off the path", [Step::run(["stackcheck", "lib", LIBCUDA])]));
    Some(explains_libcuda(finding))
}

pub(super) fn stub(host: &Host) -> Option<Finding> {
    let library = host.libcuda().filter(|it| it.is_stub || host.cuda_init() == Some(34))?;
    let message = "the toolkit's link stub is loaded in place of the driver's libcuda";
    Some(about(Finding::error(Code::StubLibrary, message), library).fixes(pass_over(host, library)))
}

pub(super) fn hides_windows_driver(host: &Host) -> Option<Finding> {
    let library = host.libcuda().filter(|library| library.version.is_some())?;
    let message = "a Linux driver's libcuda hides the one that Windows gives to WSL";
    let prefer = search_path::prepend_library_path(Path::new("/usr/lib/wsl/lib"));
    let fix = Fix::new("put Windows's first, and uninstall the Linux driver's packages", [prefer]);
    Some(about(Finding::error(Code::DriverMismatch, message), library).likely().fix(fix))
}

pub(super) fn mismatch(host: &Host) -> Option<Finding> {
    let (module, library) = (host.driver_version()?, host.libcuda()?);
    let version = library.version.filter(|version| *version != module)?;
    let finding = if library.is_compat {
        let reason = compat_obstacle(host, library)?;
        let message = format!("the forward-compatibility libcuda {version} {reason}");
        Finding::error(Code::CompatLibraryUnusable, message).fixes(pass_over(host, library))
    } else {
        let message = format!("libcuda is {version}, but the kernel module is {module}");
        let finding = Finding::error(Code::DriverMismatch, message);
        with_module_on_disk(host, finding, version).fixes(match_module(host, library))
    };
    let sure = if host.cuda_init().is_some() { Confidence::Certain } else { Confidence::Likely };
    let finding = about(finding, library).detail("module", module.to_string());
    Some(finding.evidence(Evidence::Module { module_version: module }).confidence(sure))
}

/// Tells an upgrade that only wants its reboot from one that went wrong.
fn with_module_on_disk(host: &Host, finding: Finding, libcuda: Version) -> Finding {
    let next = host.installation.as_ref().and_then(|installation| installation.next());
    let Some((next, on_disk)) = next.and_then(|next| Some((next, next.module.as_ref()?.version?)))
    else {
        return finding;
    };
    let finding = finding
        .detail("on disk", format!("{on_disk}, for kernel {}", next.release))
        .evidence(Evidence::OnDisk { kernel: &next.release, module_on_disk: on_disk });
    match host.driver_version().filter(|_| on_disk == libcuda) {
        Some(loaded) => finding.message(format!(
            "driver {on_disk} is installed, but the module of {loaded} is still loaded"
        )),
        None => finding,
    }
}

fn compat_obstacle(host: &Host, library: &DriverLibrary) -> Option<String> {
    let (module, branches) = (host.driver_version()?, &library.branches);

    let has_consumer_gpu =
        host.pci.bound().flat_map(|card| &card.model).any(|name| gpus::is_consumer(name));
    if library.version? < module {
        Some(format!("is older than the driver, {module}"))
    } else if host.cuda_init() == Some(804) || has_consumer_gpu {
        Some("works only on data centre GPUs and some professional ones".into())
    } else if host.cuda_init().is_some()
        || !(branches.is_empty() || branches.contains(&module.major()))
    {
        Some(format!("does not run on branch {} of the driver", module.major()))
    } else {
        None
    }
}

/// For a mismatch that the file names do not show.
pub(super) fn refused(host: &Host) -> Finding {
    let finding = Finding::error(Code::DriverMismatch, "libcuda does not fit the kernel module");
    let Some(library) = host.libcuda() else { return finding };
    about(finding, library).fixes(match_module(host, library))
}

fn about(finding: Finding, library: &DriverLibrary) -> Finding {
    let branches = (library.is_compat && !library.branches.is_empty())
        .then(|| format!("branches {}", crate::text::list(&library.branches)));
    finding
        .detail("found", format!("{}, through {}", library.path, library.found_by))
        .details(
            "mounted",
            library.mounted_from.as_ref().map(|source| format!("from {}", source.path)),
        )
        .details("runs on", branches)
        .evidence(Evidence::Library { library: &library.path, library_version: library.version })
}

pub(super) fn nvml_fails(host: &Host) -> Option<Finding> {
    let library = host.libnvml().filter(|_| host.setting.platform == Platform::Linux)?;
    let versions = library.version.zip(host.driver_version());
    let mismatch = versions
        .filter(|(library, module)| library != module)
        .map(|(library, module)| format!("it is {library}, but the kernel module is {module}"));
    let reason = match host.nvml() {
        Some(nvml) => match nvml.init {
            Some(0) => return None,
            Some(code) => {
                let result = format!("it returned {}", result_codes::nvml_label(code));
                mismatch.map_or(result.clone(), |mismatch| format!("{result}: {mismatch}"))
            }
            None => nvml.load_error.clone()?,
        },
        None => mismatch?,
    };
    let message = "NVML does not work, and nvidia-smi, NCCL and vLLM need it";
    let finding = about(Finding::warning(Code::NvmlFailed, message), library).detail("why", reason);
    let search = [Step::run(["stackcheck", "lib", "libnvidia-ml.so.1"])];
    let finding =
        finding.evidence(Evidence::NvmlInit { nvml_init: host.nvml().and_then(|nvml| nvml.init) });
    Some(finding.fix(Fix::new("use the copy that came with the loaded driver", search)))
}
