//! The fixes that give a process the libcuda that matches the loaded kernel module.

use std::path::Path;

use super::{install_windows_driver, on_host, packages, pass_devices};
use crate::checks::host::shared::LoadBlocker;
use crate::checks::{Fix, Step, Word, search_path};
use crate::machine::host::{Container, DriverLibrary, Host, HostPlatform, LIBCUDA};
use crate::native::loader::LoaderVariables;
use crate::source::paths;

/// Returns the fixes that supply the libraries of the loaded driver.
pub fn install(host: &Host) -> Vec<Fix> {
    if let Some(fix) = unsearched_copy(host).map(prefer).or_else(|| packages::install_libcuda(host))
    {
        return vec![fix];
    }
    match (host.context.container, host.context.platform) {
        (Some(Container::Lxc), _) => {
            let release = host.driver_version().map_or("*".into(), String::from);
            let installer = format!("sh NVIDIA-Linux-*-{release}.run --no-kernel-modules");
            let summary =
                "install the libraries alone, with NVIDIA's installer of the host's driver";
            vec![Fix::new(summary, [Step::run_as_root(["sh", "-c", &installer])])]
        }
        (Some(container), _) => {
            let capabilities = host.variable("NVIDIA_DRIVER_CAPABILITIES");
            let lacks_compute = capabilities.filter(|it| !it.contains("compute") && *it != "all");
            let add_compute = lacks_compute.map(|_| {
                Fix::advice("create the container with NVIDIA_DRIVER_CAPABILITIES=compute,utility")
            });
            add_compute.into_iter().chain(pass_devices(host, container)).collect()
        }
        (None, HostPlatform::Wsl) => vec![install_windows_driver()],
        (None, platform) => {
            let debian =
                if platform == HostPlatform::Jetson { "nvidia-l4t-cuda" } else { "libcuda1" };
            let fedora = "nvidia-driver-cuda-libs".into();
            let install = Step::SystemInstall { debian: debian.into(), fedora };
            vec![Fix::new("install the driver's CUDA libraries", [install])]
        }
    }
}

/// Returns the fixes for a libcuda whose release differs from that of the kernel module.
pub fn match_module(host: &Host, library: &DriverLibrary) -> Vec<Fix> {
    let reboot = |summary| on_host(host, summary, [Step::run_as_root(["reboot"])]);
    let next = host.installation.as_ref().and_then(|installation| installation.next_boot_kernel());
    let on_disk = next.and_then(|next| next.module.as_ref()?.version);
    match (host.context.container, next) {
        _ if on_disk.is_some() && on_disk == library.version => {
            let unload = ["modprobe", "-r", "nvidia_drm", "nvidia_modeset", "nvidia_uvm", "nvidia"];
            let steps = [Step::run_as_root(unload), Step::run_as_root(["modprobe", "nvidia"])];
            let for_running_kernel =
                host.running_kernel().and_then(|kernel| kernel.module.as_ref()?.version);
            let reload = (for_running_kernel == on_disk)
                .then(|| Fix::new("stop all that uses the GPUs, and load it now", steps));
            [reboot("reboot, to load the new module")].into_iter().chain(reload).collect()
        }
        _ if has_shadowed_copy(host) || unsearched_copy(host).is_some() => bypass(host, library),
        // The file is the host's own, so the host has the same mismatch.
        (Some(_), _) if library.mounted_from.is_some() => {
            vec![reboot("the driver was upgraded: reboot, and create the container again")]
        }
        (Some(Container::Lxc), _) => install(host),
        (Some(_), _) => bypass(host, library),
        // A reboot would bring the same module again, or none.
        (None, Some(next)) => match LoadBlocker::find(host, next) {
            Some(blocker) => blocker.fixes(),
            None => vec![packages::align_releases(host, next)],
        },
        (None, None) => {
            let reboot = reboot("after an upgrade, reboot to load the new module");
            [reboot].into_iter().chain(install(host)).collect()
        }
    }
}

/// Makes the loader take the driver's own libcuda instead of `library`.
pub fn bypass(host: &Host, library: &DriverLibrary) -> Vec<Fix> {
    let better = unsearched_copy(host).filter(|_| !has_shadowed_copy(host));
    let is_behind_ld_library_path = !["preload", "rpath"].contains(&library.found_by.as_str());
    match (better.map(prefer), remove_from_variable(host, library)) {
        (Some(prefer), _) if is_behind_ld_library_path => vec![prefer],
        (Some(prefer), Some(removal)) => {
            let summary = format!("{}, and {}", removal.summary, prefer.summary);
            vec![Fix::new(summary, [removal.steps, prefer.steps].concat())]
        }
        (_, Some(removal)) => vec![removal],
        (prefer, None) => prefer.into_iter().chain([move_away(host, library)]).collect(),
    }
}

fn has_shadowed_copy(host: &Host) -> bool {
    let mut shadowed = host.libraries.iter().flat_map(|libraries| &libraries.shadowed_cuda);
    host.driver_version().is_some() && shadowed.any(|copy| copy.version == host.driver_version())
}

/// Returns the driver's own libcuda, if it is in a folder that the loader does not search.
fn unsearched_copy(host: &Host) -> Option<&DriverLibrary> {
    let is_usable = |copy: &&DriverLibrary| {
        let is_same_release =
            host.driver_version().zip(copy.version).is_none_or(|(module, own)| module == own);
        is_same_release && !copy.is_stub && !copy.is_compat
    };
    host.libraries.as_ref()?.unsearched_cuda.iter().find(is_usable)
}

fn prefer(copy: &DriverLibrary) -> Fix {
    let path = Path::new(&copy.path);
    let folder = paths::parent(path);
    if path.ends_with(LIBCUDA) {
        let summary = format!("put {} on the path", folder.display());
        return Fix::new(summary, [search_path::prepend_library_path(folder)]);
    }
    // The `libcuda.so.1` link in this folder leads to the other copy.
    let preload = Step::PrependPath { name: "LD_PRELOAD".into(), folder: Word::new(path) };
    Fix::new("load the driver's own libcuda first", [preload])
}

/// Returns `None` unless `LD_LIBRARY_PATH` or `LD_PRELOAD` brings the library in.
fn remove_from_variable(host: &Host, library: &DriverLibrary) -> Option<Fix> {
    let path = Path::new(&library.path);
    let variable = |name| host.variable(name).unwrap_or_default().into();
    let lists = LoaderVariables {
        library_path: variable("LD_LIBRARY_PATH"),
        preload: variable("LD_PRELOAD"),
        working_dir: "/".into(),
    };
    let (entry, name, step) = match library.found_by.as_str() {
        "ld-library-path" => {
            let step = search_path::drop_from_library_path(&lists, path)?;
            (paths::parent(path), "LD_LIBRARY_PATH", step)
        }
        "preload" => (path, "LD_PRELOAD", search_path::stop_preloading(&lists, &[path])?),
        _ => return None,
    };
    Some(Fix::new(format!("take {} out of {name}", entry.display()), [step]))
}

/// Moves only this one file, since the driver's own libcuda may be in the same folder.
fn move_away(host: &Host, library: &DriverLibrary) -> Fix {
    let folder = paths::parent(library.path.as_ref()).display();
    let versioned = library.version.map(|version| format!("{folder}/libcuda.so.{version}"));
    let file = library.file.as_ref().or(versioned.as_ref()).unwrap_or(&library.path);
    // A snapshot may not record mounts, but the toolkit mounts only into an engine's containers.
    let is_in_engine = host.context.container.is_some_and(|container| container != Container::Lxc);
    if library.mounted_from.is_some() || (is_in_engine && library.file.is_none()) {
        let setting = "nvidia-container-runtime.modes.legacy.cuda-compat-mode=disabled";
        let turn_off = Step::run_as_root(["nvidia-ctk", "config", "--in-place", "--set", setting]);
        let summary = "a mounted file cannot be moved: build the image without cuda-compat and \
                       any driver package, or have the toolkit leave them unused; then create \
                       the container again";
        return on_host(host, summary, [turn_off]);
    }
    // ldconfig would link to the file again under any name in the same folder.
    let script = r#"cd "${1%/*}" && mkdir -p disabled && mv "$1" disabled && ldconfig"#;
    let step = Step::run_as_root(["sh", "-c", script, "sh", file]);
    Fix::new("move this libcuda out of the loader's way", [step])
}
