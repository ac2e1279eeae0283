//! Fixes that get a process the libcuda that goes with the loaded module.

use std::path::Path;

use super::absent::Obstacle;
use super::packages;
use super::remedies::{self, on_host, windows_driver};
use crate::checks::{Fix, Step, Word, search_path};
use crate::machine::host::{Container, DriverLibrary, Host, LIBCUDA, Platform};
use crate::native::loader::SearchLists;
use crate::source::paths;

/// Gets the libraries that go with the loaded module.
pub(super) fn install_libraries(host: &Host) -> Vec<Fix> {
    let version = host.driver_version();
    if let Some(fix) = unsearched_copy(host).map(prefer).or_else(|| packages::libcuda(host)) {
        return vec![fix];
    }
    match (host.setting.container, host.setting.platform) {
        (Some(Container::Lxc), _) => {
            let release = version.map_or("*".into(), |version| version.to_string());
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
            add_compute.into_iter().chain(remedies::pass_devices(host, container)).collect()
        }
        (None, Platform::Wsl) => vec![windows_driver()],
        (None, platform) => {
            let debian = if platform == Platform::Jetson { "nvidia-l4t-cuda" } else { "libcuda1" };
            let fedora = "nvidia-driver-cuda-libs".into();
            let install = Step::SystemInstall { debian: debian.into(), fedora };
            vec![Fix::new("install the driver's CUDA libraries", [install])]
        }
    }
}

/// For a libcuda of another release than the module.
pub(super) fn match_module(host: &Host, library: &DriverLibrary) -> Vec<Fix> {
    let reboot = |summary| on_host(host, summary, [Step::run_as_root(["reboot"])]);
    let next = host.installation.as_ref().and_then(|installation| installation.next());
    let on_disk = next.and_then(|next| next.module.as_ref()?.version);
    match (host.setting.container, next) {
        _ if on_disk.is_some() && on_disk == library.version => {
            let unload = ["modprobe", "-r", "nvidia_drm", "nvidia_modeset", "nvidia_uvm", "nvidia"];
            let steps = [Step::run_as_root(unload), Step::run_as_root(["modprobe", "nvidia"])];
            let here = host.running_kernel().and_then(|kernel| kernel.module.as_ref()?.version);
            let reload = (here == on_disk)
                .then(|| Fix::new("stop all that uses the GPUs, and load it now", steps));
            [reboot("reboot, to load the new module")].into_iter().chain(reload).collect()
        }
        _ if has_shadowed_copy(host) || unsearched_copy(host).is_some() => pass_over(host, library),
        // The file is the host's own, so the host has the same fault.
        (Some(_), _) if library.mounted_from.is_some() => {
            vec![reboot("the driver was upgraded: reboot, and create the container again")]
        }
        (Some(Container::Lxc), _) => install_libraries(host),
        (Some(_), _) => pass_over(host, library),
        // A reboot would bring the same module again, or none.
        (None, Some(next)) => match Obstacle::to(host, next) {
            Some(obstacle) => obstacle.fixes(),
            None => vec![packages::align_releases(host, next)],
        },
        (None, None) => {
            let reboot = reboot("after an upgrade, reboot to load the new module");
            [reboot].into_iter().chain(install_libraries(host)).collect()
        }
    }
}

/// Makes the loader take the driver's own libcuda instead of this one.
pub(super) fn pass_over(host: &Host, library: &DriverLibrary) -> Vec<Fix> {
    let better = unsearched_copy(host).filter(|_| !has_shadowed_copy(host));
    let is_behind_ld_library_path = !["preload", "rpath"].contains(&library.found_by.as_str());
    match (better.map(prefer), take_off_path(host, library)) {
        (Some(prefer), _) if is_behind_ld_library_path => vec![prefer],
        (Some(Fix { summary, steps, .. }), Some(take_off)) => {
            vec![Fix::new(
                format!("{}, and {summary}", take_off.summary),
                take_off.steps.into_iter().chain(steps),
            )]
        }
        (_, Some(take_off)) => vec![take_off],
        (prefer, None) => prefer.into_iter().chain([remove(host, library)]).collect(),
    }
}

fn has_shadowed_copy(host: &Host) -> bool {
    let mut shadowed = host.libraries.iter().flat_map(|libraries| &libraries.shadowed_cuda);
    host.driver_version().is_some() && shadowed.any(|copy| copy.version == host.driver_version())
}

/// The driver's own libcuda, where the loader does not look.
fn unsearched_copy(host: &Host) -> Option<&DriverLibrary> {
    let fits = |copy: &&DriverLibrary| {
        let is_same_release =
            host.driver_version().zip(copy.version).is_none_or(|(module, own)| module == own);
        is_same_release && !copy.is_stub && !copy.is_compat
    };
    host.libraries.as_ref()?.unsearched_cuda.iter().find(fits)
}

fn prefer(copy: &DriverLibrary) -> Fix {
    let path = Path::new(&copy.path);
    let folder = paths::folder_of(path);
    match path.ends_with(LIBCUDA) {
        true => Fix::new(
            format!("put {} on the path", folder.display()),
            [search_path::prepend_library_path(folder)],
        ),
        // The link in its folder leads to the other copy.
        false => Fix::new(
            "load the driver's own libcuda first",
            [Step::PrependPath { name: "LD_PRELOAD".into(), folder: Word::new(path) }],
        ),
    }
}

/// For a libcuda that a variable brings in.
fn take_off_path(host: &Host, library: &DriverLibrary) -> Option<Fix> {
    let path = Path::new(&library.path);
    let variable = |name| host.variable(name).unwrap_or_default().into();
    let lists = SearchLists {
        library_path: variable("LD_LIBRARY_PATH"),
        preload: variable("LD_PRELOAD"),
        working_dir: "/".into(),
    };
    let (entry, name, step) = match library.found_by.as_str() {
        "ld-library-path" => (
            paths::folder_of(path),
            "LD_LIBRARY_PATH",
            search_path::drop_from_library_path(&lists, path)?,
        ),
        "preload" => (path, "LD_PRELOAD", search_path::stop_preloading(&lists, &[path])?),
        _ => return None,
    };
    Some(Fix::new(format!("take {} out of {name}", entry.display()), [step]))
}

/// Touches that one file: the driver's own may lie beside it.
fn remove(host: &Host, library: &DriverLibrary) -> Fix {
    let by_version = |version| {
        format!("{}/libcuda.so.{version}", paths::folder_of(library.path.as_ref()).display())
    };
    let file =
        library.file.clone().or(library.version.map(by_version)).unwrap_or(library.path.clone());
    // A snapshot may not say what is mounted, but the toolkit mounts only into an engine's containers.
    let is_engines = host.setting.container.is_some_and(|container| container != Container::Lxc);
    if library.mounted_from.is_some() || (is_engines && library.file.is_none()) {
        let setting = "nvidia-container-runtime.modes.legacy.cuda-compat-mode=disabled";
        let turn_off = Step::run_as_root(["nvidia-ctk", "config", "--in-place", "--set", setting]);
        let summary = "a mounted file cannot be moved: build the image without cuda-compat and any \
                       driver package, or have the toolkit leave them unused; then create the container again";
        return on_host(host, summary, [turn_off]);
    }
    // ldconfig would link to it again under any name in the same folder.
    let script = r#"cd "${1%/*}" && mkdir -p disabled && mv "$1" disabled && ldconfig"#;
    Fix::new(
        "move this libcuda out of the loader's way",
        [Step::run_as_root(["sh", "-c", script, "sh", &file])],
    )
}
