//! The installed kernels, and which of them the next boot will start.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::distribution::Distribution;
use super::module_file::ModuleFile;
use crate::source::{Source, paths};

/// Where `proxmox-boot-tool kernel pin` records its choice. The first is for one boot alone.
const PROXMOX_PINS: [&str; 2] = ["/etc/kernel/next-boot-pin", "/etc/kernel/proxmox-boot-pin"];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Kernel {
    pub release: String,
    /// False once its package is gone, which may leave its folder of modules behind.
    pub is_bootable: bool,
    pub has_headers: bool,
    /// Arch's name for its package, such as `linux-lts`.
    pub package: Option<String>,
    pub module: Option<ModuleFile>,
}

/// The oldest first, or `None` if there is none on disk.
pub(super) fn installed(source: &Source, running: &str) -> Option<Vec<Kernel>> {
    let mut roots = ["/lib/modules", "/usr/lib/modules"].into_iter();
    let root = Path::new(roots.find(|root| !source.children(root).is_empty())?);
    let folders = source.children(root).into_iter().chain([root.join(running)]).unique();
    let kernels = folders.map(|folder| Kernel::read(source, &folder));
    let kernels = kernels.filter(|kernel| kernel.is_bootable || kernel.release == running);
    Some(kernels.sorted_by_cached_key(|kernel| parts_of(&kernel.release)).collect())
}

/// Boot loaders start the newest. On Arch each flavour has a fixed entry, which an upgrade refills.
pub(super) fn next_to_boot(
    source: &Source,
    kernels: &[Kernel],
    running: &str,
    distribution: Distribution,
) -> Option<String> {
    let bootable = || kernels.iter().filter(|kernel| kernel.is_bootable).map(|it| &it.release);
    let mut pins = PROXMOX_PINS.iter().filter_map(|path| source.read_value(path));
    let pinned = pins.find(|pin| bootable().contains(pin));
    let is_alike = |release: &&String| match distribution {
        Distribution::Arch => letters_in(release) == letters_in(running),
        _ => !release.ends_with("+debug"),
    };
    pinned.or_else(|| bootable().rfind(is_alike).or(bootable().next_back()).cloned())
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

/// As RPM orders them, a number is newer than a word: `553.5.1.el8` comes after `553.el8`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum ReleasePart {
    Word(Vec<u8>),
    Number(u64),
}

fn parts_of(release: &str) -> Vec<ReleasePart> {
    let fields = release.as_bytes().split(|byte| !byte.is_ascii_alphanumeric());
    let runs = fields.flat_map(|it| it.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()));
    let part = |run: &[u8]| match String::from_utf8_lossy(run).parse() {
        Ok(number) => ReleasePart::Number(number),
        Err(_) => ReleasePart::Word(run.into()),
    };
    runs.map(part).collect()
}

/// What follows `linux-image-` in the Debian packages that bring each new kernel.
pub(super) fn series(source: &Source) -> Vec<String> {
    let lists = source.glob("/var/lib/dpkg/info", "linux-image-[a-z]*.list");
    let name =
        |list: &PathBuf| Some(list.file_stem()?.to_str()?.strip_prefix("linux-image-")?.into());
    lists.iter().filter_map(name).collect()
}

fn letters_in(release: &str) -> String {
    release.chars().filter(char::is_ascii_alphabetic).collect()
}
