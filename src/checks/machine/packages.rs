//! How each distribution installs the driver, and what it takes to build it.

use super::card_support;
use super::remedies::on_host;
use crate::checks::{Fix, Step};
use crate::machine::host::{
    Builder, Distribution, FailedBuild, Flavour, Host, Installation, Kernel, ModuleFile,
};
use crate::version::Version;

/// The driver that suits the machine's cards, by the way that the present one came.
pub(super) fn install_driver(host: &Host, summary: &str) -> Fix {
    let suitable = card_support::suitable_driver(host);
    let card_support::Suitable { flavour, first_branch, last_branch } = suitable;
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
        return run_file(host, summary);
    }
    let headers = || {
        host.running_kernel().into_iter().flat_map(|kernel| header_packages(installation, kernel))
    };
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
            (origin, headers().chain(driver).collect())
        }
        (Distribution::Fedora, branch) => {
            let suffix = branch.map(|branch| format!("-{branch}xx")).unwrap_or_default();
            let driver =
                [format!("akmod-nvidia{suffix}"), format!("xorg-x11-drv-nvidia{suffix}-cuda")];
            (", from RPM Fusion", headers().chain(driver).collect())
        }
        (Distribution::Rhel, _) => {
            let driver = if is_open { "nvidia-open" } else { "cuda-drivers" };
            (", from NVIDIA's repository", headers().chain([driver.into()]).collect())
        }
        (Distribution::Arch, None) => ("", headers().chain(["nvidia-open-dkms".into()]).collect()),
        (Distribution::Arch, Some(branch)) => {
            let summary = format!(
                "{summary}: nvidia-{branch}xx-dkms from the AUR, with these headers; then reboot"
            );
            return Fix::new(summary, install(installation, headers()));
        }
    };
    let limit = suitable.branches();
    Fix::new(format!("{summary}{origin}{limit}; then reboot"), install(installation, packages))
}

/// For a driver that NVIDIA's own installer manages.
pub(super) fn run_file(host: &Host, summary: &str) -> Fix {
    let suitable = card_support::suitable_driver(host);
    // Installers before 560 lack the flag, and drive no card that needs it.
    let flavour = suitable.first_branch.map_or("", |_| " --kernel-module-type=open");
    let command = format!(r#"sh "$(ls -v NVIDIA-Linux-*.run | tail -1)" --dkms{flavour}"#);
    let summary = format!(
        "{summary}, with the newest of NVIDIA's installers in this folder{}",
        suitable.branches()
    );
    Fix::new(summary, [Step::run_as_root(["sh", "-c", &command])])
}

/// Runs the installer of the release that is here again, for the modules of one kernel.
pub(super) fn run_installer(host: &Host, kernel: &str) -> Step {
    let release = host.libcuda().and_then(|library| library.version).or(host.driver_version());
    let release = release.map_or("*".into(), |version| version.to_string());
    let script =
        format!(r#"sh NVIDIA-Linux-*-{release}.run --kernel-modules-only --kernel-name="$1""#);
    Step::run_as_root(["sh", "-c", &script, "sh", kernel])
}

/// For a kernel whose module is of another release than the libraries.
pub(super) fn align_releases(host: &Host, kernel: &Kernel) -> Fix {
    let libraries = host.libcuda().and_then(|library| library.version);
    match host.installation.as_ref().and_then(|installation| installation.builder.as_ref()) {
        Some(Builder::Dkms { name, version }) if Version::leading(version) == libraries => {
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

/// Within one branch, whose choice a new installation might undo.
fn is_half_upgraded_by_apt(host: &Host, kernel: &Kernel) -> bool {
    let branch = |version: Option<Version>| version.map(Version::major);
    let of_module = branch(kernel.module.as_ref().and_then(|module| module.version));
    let uses_apt = |it: &Installation| it.distribution.uses_apt() && !it.is_from_run_file;
    host.installation.as_ref().is_some_and(uses_apt)
        && of_module.is_some()
        && of_module == branch(host.libcuda().and_then(|library| library.version))
}

pub(super) fn libcuda(host: &Host) -> Option<Fix> {
    let (installation, summary) =
        (host.installation.as_ref()?, "install the driver's CUDA libraries");
    let package = match installation.distribution {
        _ if installation.is_from_run_file => return Some(run_file(host, summary)),
        Distribution::Debian | Distribution::Proxmox => "libcuda1".into(),
        Distribution::Ubuntu => format!("libnvidia-compute-{}", host.driver_version()?.major()),
        Distribution::Fedora => "xorg-x11-drv-nvidia-cuda-libs".into(),
        Distribution::Rhel => "nvidia-driver-cuda-libs".into(),
        Distribution::Arch => "nvidia-utils".into(),
        Distribution::Other => return None,
    };
    Some(Fix::new(summary, install(installation, [package])))
}

pub(super) fn headers(installation: &Installation, kernel: &Kernel) -> Vec<Step> {
    install(installation, header_packages(installation, kernel))
}

/// Those of one kernel, and the package that brings them with each later one.
fn header_packages(installation: &Installation, kernel: &Kernel) -> Vec<String> {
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
            vec![
                format!("linux-headers-{release}"),
                format!("linux-headers-{}", series_of(installation, release)),
            ]
        }
        Distribution::Fedora | Distribution::Rhel => vec![format!("kernel-devel-{release}")],
        Distribution::Arch => {
            vec![format!("{}-headers", kernel.package.as_deref().unwrap_or("linux"))]
        }
        Distribution::Other => Vec::new(),
    }
}

/// The ending of the packages that follow such kernels, such as `generic-hwe-22.04`.
fn series_of<'a>(installation: &'a Installation, release: &'a str) -> &'a str {
    let flavour = flavour_of(release);
    let followed = installation.kernel_series.iter().filter(|series| series.starts_with(flavour));
    followed.max().map_or(flavour, String::as_str)
}

/// `6.1.0-40-cloud-amd64` gives `cloud-amd64`.
fn flavour_of(release: &str) -> &str {
    let mut starts = release.match_indices('-').map(|(at, _)| &release[at + 1..]);
    starts.find(|rest| rest.starts_with(|c: char| c.is_ascii_alphabetic())).unwrap_or(release)
}

/// The package with the module for `kernel`, judging by the `sibling` that another kernel has.
pub(super) fn ready_built(
    host: &Host,
    installation: &Installation,
    kernel: &Kernel,
    sibling: Option<&ModuleFile>,
) -> Vec<Step> {
    match installation.distribution {
        Distribution::Ubuntu => {
            // It lies in a folder such as `nvidia-580srv-open`.
            let folder = sibling.and_then(|module| module.path.rsplit('/').nth(1));
            let name = folder
                .filter(|name| name.starts_with("nvidia-"))
                .map(|name| name.replace("srv", "-server"));
            let endings = [&kernel.release, series_of(installation, &kernel.release)];
            let packages = |name| endings.map(|ending| format!("linux-modules-{name}-{ending}"));
            install(installation, name.into_iter().flat_map(packages))
        }
        // Arch builds only the open module.
        Distribution::Arch if card_support::suitable_driver(host).flavour != Flavour::Open => {
            Vec::new()
        }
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

/// The log may name the release of gcc that built the kernel.
pub(super) fn compiler(installation: &Installation, failure: &FailedBuild) -> Vec<Step> {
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
        steps.push(Step::run_as_root([
            "update-alternatives",
            "--install",
            "/usr/bin/cc",
            "cc",
            &path,
            "50",
        ]));
    }
    steps
}

/// The driver's packages depend on each other's exact version, so the rest follow that of its source.
pub(super) fn upgrade_owner_of(installation: &Installation, path: &str) -> Vec<Step> {
    let script = |script| Step::run_as_root(["sh", "-c", script, "sh", path]);
    match installation.distribution {
        Distribution::Debian | Distribution::Ubuntu | Distribution::Proxmox => vec![
            Step::run_as_root(["apt-get", "update"]),
            script(
                r#"apt-get install --only-upgrade $(dpkg-query --search "$1" | cut -d: -f1 | tr -d ,)"#,
            ),
        ],
        Distribution::Fedora | Distribution::Rhel => {
            vec![script(
                r#"dnf upgrade --refresh "$(rpm --query --file --queryformat '%{NAME}' "$1")""#,
            )]
        }
        // Arch supports only whole upgrades.
        Distribution::Arch => vec![Step::run_as_root(["pacman", "-Syu"])],
        Distribution::Other => Vec::new(),
    }
}

pub(super) fn rebuild_initramfs(host: &Host) -> Step {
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

/// Nothing, for an unknown distribution or no package.
fn install(installation: &Installation, packages: impl IntoIterator<Item = String>) -> Vec<Step> {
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
