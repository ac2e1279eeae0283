//! The commands with which each distribution installs the driver, and the tools to build it.

use super::on_host;
use crate::checks::host::shared::card_support::{SuitableDriver, suitable_driver};
use crate::checks::{Fix, Step};
use crate::machine::host::{
    Distribution, DriverInstallation, FailedBuild, Flavour, Host, Kernel, ModuleBuilder, ModuleFile,
};
use crate::version::Version;

/// Installs a driver that suits the machine's cards, in the way that the present one was installed.
pub fn install_driver(host: &Host, summary: &str) -> Fix {
    let suitable = suitable_driver(host);
    let SuitableDriver { flavour, first_branch, last_branch } = suitable;
    let is_open = flavour == Flavour::Open;
    let from_nvidia = || {
        let package = match (is_open, last_branch) {
            (true, _) => "nvidia-open".to_owned(),
            (false, None) => "cuda-drivers".to_owned(),
            (false, Some(branch)) => format!("cuda-drivers-{branch}"),
        };
        let install = Step::SystemInstall { debian: package.clone(), fedora: package };
        on_host(host, &format!("{summary}, from NVIDIA's repository; then reboot"), [install])
    };
    let Some(installation) = &host.installation else { return from_nvidia() };
    if installation.is_from_run_file {
        return install_with_run_file(host, summary);
    }
    let headers =
        host.running_kernel().into_iter().flat_map(|it| header_packages(installation, it));
    let (origin, packages): (_, Vec<String>) = match (installation.distribution, last_branch) {
        (Distribution::Other, _) => return from_nvidia(),
        (Distribution::Ubuntu, None) => {
            let install = Step::run_as_root(["ubuntu-drivers", "install"]);
            return Fix::new(format!("{summary}; then reboot"), [install]);
        }
        (Distribution::Ubuntu, Some(branch)) => ("", vec![format!("nvidia-driver-{branch}")]),
        (Distribution::Debian | Distribution::Proxmox, _) => {
            let module = if is_open { "nvidia-open-kernel-dkms" } else { "nvidia-kernel-dkms" };
            let driver = [module, "nvidia-driver", "libcuda1"].map(String::from);
            let origin = match first_branch {
                Some(_) => ", from NVIDIA's repository unless non-free is new enough",
                None => ", from non-free or NVIDIA's repository",
            };
            (origin, headers.chain(driver).collect())
        }
        (Distribution::Fedora, branch) => {
            let suffix = branch.map(|branch| format!("-{branch}xx")).unwrap_or_default();
            let driver =
                [format!("akmod-nvidia{suffix}"), format!("xorg-x11-drv-nvidia{suffix}-cuda")];
            (", from RPM Fusion", headers.chain(driver).collect())
        }
        (Distribution::Rhel, _) => {
            let driver = if is_open { "nvidia-open" } else { "cuda-drivers" };
            (", from NVIDIA's repository", headers.chain([driver.into()]).collect())
        }
        (Distribution::Arch, None) => ("", headers.chain(["nvidia-open-dkms".into()]).collect()),
        (Distribution::Arch, Some(branch)) => {
            let what = format!("nvidia-{branch}xx-dkms from the AUR, with these headers");
            let summary = format!("{summary}: {what}; then reboot");
            return Fix::new(summary, install(installation, headers));
        }
    };
    let limit = suitable.branches();
    Fix::new(format!("{summary}{origin}{limit}; then reboot"), install(installation, packages))
}

/// Installs the driver with NVIDIA's `.run` installer.
pub fn install_with_run_file(host: &Host, summary: &str) -> Fix {
    let suitable = suitable_driver(host);
    // Installers before 560 lack the flag, and drive no card that needs it.
    let flavour = suitable.first_branch.map_or("", |_| " --kernel-module-type=open");
    let command = format!(r#"sh "$(ls -v NVIDIA-Linux-*.run | tail -1)" --dkms{flavour}"#);
    let limit = suitable.branches();
    let summary =
        format!("{summary}, with the newest of NVIDIA's installers in this folder{limit}");
    Fix::new(summary, [Step::run_as_root(["sh", "-c", &command])])
}

/// Runs the `.run` installer of the installed release again, to build the modules for one kernel.
pub fn rerun_installer(host: &Host, kernel: &str) -> Step {
    let release = host.libcuda().and_then(|library| library.version).or(host.driver_version());
    let release = release.map_or("*".into(), |version| version.to_string());
    let script =
        format!(r#"sh NVIDIA-Linux-*-{release}.run --kernel-modules-only --kernel-name="$1""#);
    Step::run_as_root(["sh", "-c", &script, "sh", kernel])
}

/// Returns the fix for a kernel whose module differs in release from the libraries.
pub fn align_releases(host: &Host, kernel: &Kernel) -> Fix {
    let libraries = host.libcuda().and_then(|library| library.version);
    match host.installation.as_ref().and_then(|installation| installation.builder.as_ref()) {
        Some(ModuleBuilder::Dkms { name, version })
            if Version::parse_prefix(version) == libraries =>
        {
            let module = format!("{name}/{version}");
            let build =
                Step::run_as_root(["dkms", "install", "--force", &module, "-k", &kernel.release]);
            Fix::new("build the libraries' release of the module", [build, rebuild_initramfs(host)])
        }
        _ if is_half_upgraded_by_apt(host, kernel) => {
            let upgrade =
                ["apt-get", "install", "--only-upgrade", "?and(?installed,?name(nvidia))"];
            let steps = [Step::run_as_root(["apt-get", "update"]), Step::run_as_root(upgrade)];
            Fix::new("finish the upgrade of the driver's packages; then reboot", steps)
        }
        _ => install_driver(host, "install the module and the libraries of one release"),
    }
}

/// Returns whether apt installed a module and libraries of the same branch. A new installation
/// might then undo the choice of that branch.
fn is_half_upgraded_by_apt(host: &Host, kernel: &Kernel) -> bool {
    let branch = |version: Option<Version>| version.map(Version::major);
    let module_branch = branch(kernel.module.as_ref().and_then(|module| module.version));
    let uses_apt = |it: &DriverInstallation| it.distribution.uses_apt() && !it.is_from_run_file;
    host.installation.as_ref().is_some_and(uses_apt)
        && module_branch.is_some()
        && module_branch == branch(host.libcuda().and_then(|library| library.version))
}

pub fn install_libcuda(host: &Host) -> Option<Fix> {
    let (installation, summary) =
        (host.installation.as_ref()?, "install the driver's CUDA libraries");
    let package = match installation.distribution {
        _ if installation.is_from_run_file => return Some(install_with_run_file(host, summary)),
        Distribution::Debian | Distribution::Proxmox => "libcuda1".into(),
        Distribution::Ubuntu => format!("libnvidia-compute-{}", host.driver_version()?.major()),
        Distribution::Fedora => "xorg-x11-drv-nvidia-cuda-libs".into(),
        Distribution::Rhel => "nvidia-driver-cuda-libs".into(),
        Distribution::Arch => "nvidia-utils".into(),
        Distribution::Other => return None,
    };
    Some(Fix::new(summary, install(installation, [package])))
}

pub fn install_headers(installation: &DriverInstallation, kernel: &Kernel) -> Vec<Step> {
    install(installation, header_packages(installation, kernel))
}

/// Returns the package of this kernel's headers, and the metapackage for those of later kernels.
fn header_packages(installation: &DriverInstallation, kernel: &Kernel) -> Vec<String> {
    let release = &kernel.release;
    match installation.distribution {
        Distribution::Proxmox if release.starts_with("5.") => {
            vec![format!("pve-headers-{release}"), "pve-headers".into()]
        }
        Distribution::Proxmox if release.ends_with("-pve") => {
            let series = release.split('.').take(2).collect::<Vec<_>>().join(".");
            vec![format!("proxmox-headers-{release}"), format!("proxmox-headers-{series}")]
        }
        Distribution::Debian | Distribution::Ubuntu | Distribution::Proxmox => {
            let series = kernel_series(installation, release);
            vec![format!("linux-headers-{release}"), format!("linux-headers-{series}")]
        }
        Distribution::Fedora | Distribution::Rhel => vec![format!("kernel-devel-{release}")],
        Distribution::Arch => {
            vec![format!("{}-headers", kernel.package.as_deref().unwrap_or("linux"))]
        }
        Distribution::Other => Vec::new(),
    }
}

/// Returns the suffix of the metapackages that track this kernel, such as `generic-hwe-22.04`.
fn kernel_series<'a>(installation: &'a DriverInstallation, release: &'a str) -> &'a str {
    let flavour = kernel_flavour(release);
    let followed = installation.kernel_series.iter().filter(|series| series.starts_with(flavour));
    followed.max().map_or(flavour, String::as_str)
}

/// Returns `cloud-amd64` for `6.1.0-40-cloud-amd64`.
fn kernel_flavour(release: &str) -> &str {
    let mut starts = release.match_indices('-').map(|(at, _)| &release[at + 1..]);
    starts.find(|rest| rest.starts_with(|c: char| c.is_ascii_alphabetic())).unwrap_or(release)
}

/// Installs the module's package for `kernel`. The module of another kernel shows which one it is.
pub fn install_prebuilt_module(
    host: &Host,
    installation: &DriverInstallation,
    kernel: &Kernel,
    other_module: Option<&ModuleFile>,
) -> Vec<Step> {
    match installation.distribution {
        Distribution::Ubuntu => {
            // The module is in a folder such as `nvidia-580srv-open`.
            let folder = other_module.and_then(|module| module.path.rsplit('/').nth(1));
            let folder = folder.filter(|name| name.starts_with("nvidia-"));
            let name = folder.map(|name| name.replace("srv", "-server"));
            let endings = [&kernel.release, kernel_series(installation, &kernel.release)];
            let packages = |name| endings.map(|ending| format!("linux-modules-{name}-{ending}"));
            install(installation, name.into_iter().flat_map(packages))
        }
        // Arch builds only the open module.
        Distribution::Arch if suitable_driver(host).flavour != Flavour::Open => Vec::new(),
        Distribution::Arch => match kernel.package.as_deref() {
            Some("linux") => install(installation, ["nvidia-open".into()]),
            Some("linux-lts") => install(installation, ["nvidia-open-lts".into()]),
            _ => Vec::new(),
        },
        Distribution::Rhel => {
            vec![Step::run_as_root(["dnf", "upgrade", "-y", "kmod-nvidia*", "nvidia-driver*"])]
        }
        _ => Vec::new(),
    }
}

/// Installs gcc and make, in the release of gcc that built the kernel if the log names it.
pub fn install_compiler(installation: &DriverInstallation, failure: &FailedBuild) -> Vec<Step> {
    let named = failure.kernel_compiler.iter().chain(&failure.cause).find_map(|text| {
        let release = text.split_once("gcc-")?.1.split(|c: char| !c.is_ascii_digit()).next()?;
        (!release.is_empty()).then(|| format!("gcc-{release}"))
    });
    let Some(gcc) = named.filter(|_| installation.distribution.uses_apt()) else {
        return install(installation, ["gcc", "make"].map(String::from));
    };
    let path = format!("/usr/bin/{gcc}");
    let mut steps = install(installation, [gcc, "make".into()]);
    // The driver's build runs `cc`.
    if failure.cause.iter().any(|line| line.starts_with("cc: ")) {
        let link = ["update-alternatives", "--install", "/usr/bin/cc", "cc", &path, "50"];
        steps.push(Step::run_as_root(link));
    }
    steps
}

/// Upgrades the package that owns `path`. The driver's other packages follow, since they depend on
/// each other's exact version.
pub fn upgrade_owner_of(installation: &DriverInstallation, path: &str) -> Vec<Step> {
    let run = |script| Step::run_as_root(["sh", "-c", script, "sh", path]);
    let apt =
        r#"apt-get install --only-upgrade $(dpkg-query --search "$1" | cut -d: -f1 | tr -d ,)"#;
    let dnf = r#"dnf upgrade --refresh "$(rpm --query --file --queryformat '%{NAME}' "$1")""#;
    match installation.distribution {
        Distribution::Debian | Distribution::Ubuntu | Distribution::Proxmox => {
            vec![Step::run_as_root(["apt-get", "update"]), run(apt)]
        }
        Distribution::Fedora | Distribution::Rhel => vec![run(dnf)],
        // Arch supports only whole upgrades.
        Distribution::Arch => vec![Step::run_as_root(["pacman", "-Syu"])],
        Distribution::Other => Vec::new(),
    }
}

pub fn rebuild_initramfs(host: &Host) -> Step {
    let distribution = host.installation.as_ref().map(|installation| installation.distribution);
    Step::run_as_root(match distribution.unwrap_or_default() {
        Distribution::Debian | Distribution::Ubuntu | Distribution::Proxmox => {
            &["update-initramfs", "-u", "-k", "all"][..]
        }
        Distribution::Fedora | Distribution::Rhel => &["dracut", "--force", "--regenerate-all"],
        Distribution::Arch => &["mkinitcpio", "-P"],
        Distribution::Other => &["sh", "-c", "update-initramfs -u || dracut --force"],
    })
}

/// Returns no step for an unknown distribution, or if there is no package.
fn install(
    installation: &DriverInstallation,
    packages: impl IntoIterator<Item = String>,
) -> Vec<Step> {
    let packages: Vec<_> = packages.into_iter().collect();
    let with = |command: [&str; 3]| {
        Step::run_as_root(command.into_iter().chain(packages.iter().map(String::as_str)))
    };
    match installation.distribution {
        _ if packages.is_empty() => Vec::new(),
        Distribution::Debian | Distribution::Ubuntu | Distribution::Proxmox => {
            vec![Step::run_as_root(["apt-get", "update"]), with(["apt-get", "install", "-y"])]
        }
        Distribution::Fedora | Distribution::Rhel => vec![with(["dnf", "install", "-y"])],
        Distribution::Arch => vec![with(["pacman", "-Syu", "--needed"])],
        Distribution::Other => Vec::new(),
    }
}
