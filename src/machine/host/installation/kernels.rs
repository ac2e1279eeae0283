//! Lists the installed kernels, and predicts which one the next boot will start.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::distribution::Distribution;
use super::module_file::ModuleFile;
use crate::source::{Source, paths};

/// The files that `proxmox-boot-tool kernel pin` writes. The first applies to one boot only.
const PROXMOX_PINS: [&str; 2] = ["/etc/kernel/next-boot-pin", "/etc/kernel/proxmox-boot-pin"];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Kernel {
    pub release: String,
    /// False if the kernel's package was removed, which may leave its module folder behind.
    pub is_bootable: bool,
    pub has_headers: bool,
    /// The name of the kernel's package on Arch, such as `linux-lts`.
    pub package: Option<String>,
    pub module: Option<ModuleFile>,
}

/// Returns the installed kernels, oldest first, or `None` if there is no module folder.
pub(super) fn installed(source: &Source, running: &str) -> Option<Vec<Kernel>> {
    let mut roots = ["/lib/modules", "/usr/lib/modules"].into_iter();
    let root = Path::new(roots.find(|root| !source.children(root).is_empty())?);
    let folders = source.children(root).into_iter().chain([root.join(running)]).unique();
    let kernels = folders.map(|folder| Kernel::read(source, &folder));
    let kernels = kernels.filter(|kernel| kernel.is_bootable || kernel.release == running);
    Some(kernels.sorted_by_cached_key(|kernel| split_release(&kernel.release)).collect())
}

/// Returns the release that the next boot will start: the pinned kernel, or else the newest. On
/// Arch, each kernel flavour has a fixed boot entry, so the newest of the running flavour starts.
pub(super) fn next_to_boot(
    source: &Source,
    kernels: &[Kernel],
    running: &str,
    distribution: Distribution,
) -> Option<String> {
    let bootable = || kernels.iter().filter(|kernel| kernel.is_bootable).map(|it| &it.release);
    let mut pins = PROXMOX_PINS.iter().filter_map(|path| source.read_value(path));
    let pinned = pins.find(|pin| bootable().contains(pin));
    let flavour = |release: &str| release.replace(|c: char| !c.is_ascii_alphabetic(), "");
    let is_candidate = |release: &&String| match distribution {
        Distribution::Arch => flavour(release) == flavour(running),
        _ => !release.ends_with("+debug"),
    };
    pinned.or_else(|| bootable().rfind(is_candidate).or(bootable().next_back()).cloned())
}

impl Kernel {
    fn read(source: &Source, folder: &Path) -> Self {
        let release = paths::file_name(folder).into_owned();
        let images = ["vmlinuz", "vmlinux", "Image"].map(|name| format!("/boot/{name}-{release}"));
        let mut images = images.into_iter().map(PathBuf::from).chain([folder.join("vmlinuz")]);
        Self {
            is_bootable: images.any(|image| source.exists(image)),
            has_headers: source.exists(folder.join("build/include")),
            package: source.read_value(folder.join("pkgbase")),
            module: ModuleFile::find(source, folder),
            release,
        }
    }
}

/// A part of a kernel release. As in RPM, numbers sort after words: `553.5.1.el8` > `553.el8`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum ReleasePart {
    Word(Vec<u8>),
    Number(u64),
}

fn split_release(release: &str) -> Vec<ReleasePart> {
    let fields = release.as_bytes().split(|byte| !byte.is_ascii_alphanumeric());
    let runs = fields.flat_map(|it| it.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()));
    let part = |run: &[u8]| match String::from_utf8_lossy(run).parse() {
        Ok(number) => ReleasePart::Number(number),
        Err(_) => ReleasePart::Word(run.into()),
    };
    runs.map(part).collect()
}

/// Returns the suffixes of Debian's `linux-image-*` metapackages, which pull in each new kernel.
pub(super) fn series(source: &Source) -> Vec<String> {
    let lists = source.glob("/var/lib/dpkg/info", "linux-image-[a-z]*.list");
    let name =
        |list: &PathBuf| Some(list.file_stem()?.to_str()?.strip_prefix("linux-image-")?.into());
    lists.iter().filter_map(name).collect()
}
