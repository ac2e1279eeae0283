//! Where the process finds itself: the kernel, the platform and the container.

use std::fmt;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::mounts::Mounts;
use crate::source::{Source, System};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Setting {
    pub kernel: Option<String>,
    pub platform: Platform,
    pub container: Option<Container>,
    /// The id of the Proxmox container, where the name of its root volume gives it away.
    pub proxmox_id: Option<u32>,
    pub in_virtual_machine: bool,
    pub in_slurm_job: bool,
    /// How many of this node's GPUs Slurm gave the job, if it gave any.
    pub slurm_gpus: Option<usize>,
    /// The version of the hierarchy that controls access to devices.
    pub cgroups: Option<Cgroups>,
    pub proc_is_writable: bool,
    pub has_seccomp_filter: bool,
    /// The setuid helper through which libcuda loads modules and makes nodes for any user.
    pub has_nvidia_modprobe: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Platform {
    #[default]
    Linux,
    Wsl,
    Jetson,
    /// A sandbox whose own kernel passes calls on to the host's driver, and shows none of its files.
    Gvisor,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Container {
    Lxc,
    Docker,
    Podman,
    Kubernetes,
    Apptainer,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cgroups {
    V1,
    V2,
}

impl Setting {
    pub(super) fn read(system: &System) -> Self {
        let source = &system.source;
        let text = |path| source.read_text(path).unwrap_or_default();
        let kernel = source.read_value("/proc/sys/kernel/osrelease");
        let platform = Platform::detect(source, kernel.as_deref().unwrap_or_default());
        let container = Container::detect(source)
            .or((platform == Platform::Gvisor).then_some(Container::Other));
        let mounts = Mounts::read(source);
        let status = text("/proc/self/status");
        Self {
            platform,
            kernel,
            container,
            proxmox_id: proxmox_id(&mounts).filter(|_| container == Some(Container::Lxc)),
            in_virtual_machine: in_virtual_machine(source),
            in_slurm_job: system.variables.get("SLURM_JOB_ID").is_some(),
            slurm_gpus: system.variables.text("SLURM_GPUS_ON_NODE").and_then(|it| it.parse().ok()),
            cgroups: Cgroups::detect(source),
            proc_is_writable: mounts.is_writable("/proc"),
            has_seccomp_filter: super::procfs::fields(&status).get("Seccomp") == Some(&"2"),
            has_nvidia_modprobe: source.exists("/usr/bin/nvidia-modprobe"),
        }
    }
}

/// x86 processors have a flag for it. Elsewhere the firmware names the hypervisor.
fn in_virtual_machine(source: &Source) -> bool {
    // The whole file asks every core for its frequency, which is slow on a large server.
    let start = source.open("/proc/cpuinfo".as_ref()).and_then(|file| file.prefix(8 << 10));
    let first_processor = String::from_utf8_lossy(start.as_deref().unwrap_or_default());
    let product = source.read_value("/sys/class/dmi/id/product_name").unwrap_or_default();
    first_processor.split_whitespace().any(|flag| flag == "hypervisor")
        || ["Virtual Machine", "KVM", "QEMU", "VMware"].iter().any(|name| product.contains(name))
}

/// Volumes are named `subvol-101-disk-0` on ZFS, and `pve-vm--101--disk--0` on LVM.
fn proxmox_id(mounts: &Mounts) -> Option<u32> {
    let volume = Regex::new(r"(?:subvol|vm)-+(\d+)-+disk").expect("the pattern is valid");
    volume.captures(mounts.line_at("/")?)?[1].parse().ok()
}

impl Platform {
    fn detect(source: &Source, kernel: &str) -> Self {
        let family = source.read_value("/sys/devices/soc0/family");
        if source.exists("/dev/dxg") || kernel.to_lowercase().contains("microsoft") {
            Self::Wsl
        } else if source.exists("/etc/nv_tegra_release") || family.as_deref() == Some("Tegra") {
            Self::Jetson
        } else if is_gvisor(source, kernel) {
            Self::Gvisor
        } else {
            Self::Linux
        }
    }
}

/// It reports one made-up build date, whatever release it claims to be.
fn is_gvisor(source: &Source, kernel: &str) -> bool {
    let banner = source.read_value("/proc/version").unwrap_or_default();
    banner.contains("Sun Jan 10 15:06:54 PST 2016") || kernel.ends_with("-gvisor")
}

impl Container {
    fn detect(source: &Source) -> Option<Self> {
        // Only root may read what init inherited. systemd copies the name to where anyone can.
        let inherited = source.read_text("/proc/1/environ").unwrap_or_default();
        let variable = |prefix| inherited.split('\0').find_map(|it| it.strip_prefix(prefix));
        let copied = source.read_value("/run/systemd/container");
        let in_pod = variable("KUBERNETES_SERVICE_HOST=").is_some()
            || source.exists("/run/secrets/kubernetes.io");
        Some(match copied.as_deref().or(variable("container=")) {
            _ if source.exists("/.singularity.d") => Self::Apptainer,
            // A template that was made from a Docker image keeps its /.dockerenv.
            Some("lxc" | "lxc-libvirt") => Self::Lxc,
            _ if in_pod => Self::Kubernetes,
            _ if source.exists("/run/.containerenv") => Self::Podman,
            _ if source.exists("/.dockerenv") => Self::Docker,
            None | Some("wsl") => return None,
            Some(_) => Self::Other,
        })
    }
}

impl Cgroups {
    fn detect(source: &Source) -> Option<Self> {
        let memberships = source.read_text("/proc/self/cgroup").unwrap_or_default();
        if memberships.contains(":devices:") || source.is_dir("/sys/fs/cgroup/devices") {
            return Some(Self::V1);
        }
        let unified = source.exists("/sys/fs/cgroup/cgroup.controllers");
        (unified || memberships.starts_with("0::")).then_some(Self::V2)
    }

    /// The start of LXC's keys for device rules.
    pub fn lxc_prefix(self) -> &'static str {
        match self {
            Self::V1 => "lxc.cgroup.devices",
            Self::V2 => "lxc.cgroup2.devices",
        }
    }
}

impl fmt::Display for Container {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Lxc => "LXC",
            Self::Docker => "Docker",
            Self::Podman => "Podman",
            Self::Kubernetes => "Kubernetes",
            Self::Apptainer => "Apptainer",
            Self::Other => "of an unknown kind",
        })
    }
}

impl fmt::Display for Cgroups {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_root_volume_names_the_proxmox_container() {
        let zfs = "911 702 0:52 / / rw,relatime - zfs rpool/data/subvol-101-disk-0 rw";
        let lvm = "911 702 252:6 / / rw - ext4 /dev/mapper/pve-vm--2040--disk--1 rw";
        let borrowed = "912 911 0:53 / /data rw - zfs rpool/data/subvol-102-disk-0 rw";
        assert_eq!(
            [zfs, lvm, borrowed].map(|line| proxmox_id(&Mounts(line.into()))),
            [Some(101), Some(2040), None]
        );
    }
}
