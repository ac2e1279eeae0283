//! A running process, as `/proc` shows it. Nothing here stops it, attaches to it or reads its memory.

mod device_rules;
pub mod maps;
mod owners;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;

pub use self::device_rules::DeviceRules;
use self::maps::Mapping;
use crate::error::{AtPath, Error, Result};
use crate::machine::host::{self, CopyKind, Devices, Host};
use crate::matrix::libraries;
use crate::native::ObjectReader;
use crate::native::libtorch;
use crate::python::cuda_wheels;
use crate::python::inspect::{Inspector, PackageId};
use crate::source::{System, paths};
use crate::version::Version;

#[derive(Debug)]
pub struct RunningProcess {
    pub executable: PathBuf,
    /// Those of NVIDIA and of torch.
    pub libraries: Vec<MappedLibrary>,
    pub mapped_objects: usize,
    pub uses_cuda: bool,
    /// Only those of [`Host::VARIABLES`], which hold no secret.
    pub variables: BTreeMap<String, String>,
    /// NVIDIA's device nodes that it holds open.
    pub open_nodes: Vec<String>,
    /// The nodes in its own `/dev`, if its mounts are not this machine's.
    pub container_devices: Option<Devices>,
    pub device_rules: DeviceRules,
}

#[derive(Debug)]
pub struct MappedLibrary {
    /// In the process's own root.
    pub path: PathBuf,
    /// Such as `libcudart`, without the hash that a wheel adds to a copy of its own.
    pub stem: String,
    pub version: Option<Version>,
    pub owner: Option<PackageId>,
    /// For the driver's libraries.
    pub kind: Option<CopyKind>,
    pub change: Option<Change>,
}

/// What has become of a library's file since it was loaded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Deleted,
    /// With the version that a new process would get.
    Replaced(Option<Version>),
}

impl RunningProcess {
    pub fn read(system: &System, pid: u32) -> Result<Self> {
        let (source, folder) = (&system.source, PathBuf::from(format!("/proc/{pid}")));
        if !source.exists(&folder) {
            return Err(Error::usage(format!(
                "there is no process {pid}; a container has numbers of its own, and this takes the one that `ps` shows here"
            )));
        }
        let read = |name: &str| {
            source.read_text(folder.join(name)).map_err(|error| {
                Error::invalid(
                    folder.join(name),
                    format!("{error}; run this as the process's user, or as root"),
                )
            })
        };
        let mappings = maps::shared_objects(&read("maps")?);
        let Some(executable) = source.read_link(&folder.join("exe")) else {
            return Err(Error::invalid(
                &folder,
                "it has no program: it has ended, or is a thread of the kernel",
            ));
        };
        let root = Inspector::new(System::bare(source.inside(&folder.join("root"))));
        // Under chroot, the kernel shows paths from this machine's root.
        let chroot = source.read_link(&folder.join("root")).unwrap_or_else(|| "/".into());
        let inside = |path: &Path| {
            path.strip_prefix(&chroot)
                .map_or_else(|_| path.to_owned(), |it| Path::new("/").join(it))
        };

        let of_cuda = mappings.iter().filter(|it| is_shown(&paths::file_name(&it.path)));
        let of_cuda = of_cuda.map(|it| Mapping { path: inside(&it.path), ..*it }).collect_vec();
        let owners =
            owners::find(&root, of_cuda.iter().filter(|it| !it.is_deleted).map(|it| &*it.path))?;
        let libraries =
            of_cuda.iter().map(|it| MappedLibrary::of(it, &root, &owners)).collect_vec();

        let environ = read("environ")?;
        let variables = environ
            .split('\0')
            .filter_map(|it| it.split_once('='))
            .filter(|(name, _)| Host::VARIABLES.contains(name));
        let descriptors = source.read_dir(&folder.join("fd")).at(folder.join("fd"))?;
        let targets =
            descriptors.iter().filter_map(|it| source.read_link(&folder.join("fd").join(&it.name)));
        let mounts_of = |process: &Path| source.read_link(&process.join("ns/mnt"));
        let is_apart = chroot != *"/" || mounts_of(&folder) != mounts_of("/proc/self".as_ref());
        let executable = inside(&executable);
        Ok(Self {
            uses_cuda: libraries.iter().any(MappedLibrary::is_for_cuda)
                || root.cuda_major(&executable).is_some(),
            mapped_objects: mappings.len(),
            variables: variables.map(|(name, value)| (name.into(), value.into())).collect(),
            open_nodes: targets
                .map(|it| paths::text(&inside(&it)))
                .filter(|it| is_gpu_device(it))
                .sorted()
                .dedup()
                .collect(),
            container_devices: is_apart.then(|| Devices::read(&root.system.source)),
            device_rules: DeviceRules::read(source, &read("cgroup").unwrap_or_default()),
            executable,
            libraries,
        })
    }

    /// Whether it has a GPU open, as opposed to the driver's control nodes alone.
    pub fn holds_gpu(&self) -> bool {
        let is_control = |node: &str| {
            node.starts_with("/dev/nvidia")
                && Devices::gpu_minor(node.trim_end_matches(maps::DELETED)).is_none()
        };
        self.open_nodes.iter().any(|node| !is_control(node))
    }
}

impl MappedLibrary {
    fn of(
        &Mapping { ref path, is_deleted }: &Mapping,
        root: &Inspector,
        owners: &BTreeMap<PathBuf, PackageId>,
    ) -> Self {
        let (name, source) = (paths::file_name(path), &root.system.source);
        let owner = owners.get(path).cloned();
        let is_drivers = libraries::is_driver_library(&name);
        let version = match &owner {
            _ if is_drivers => driver_release(path),
            Some(torch) if matches!(&*torch.name, "torch" | "pytorch" | "libtorch") => {
                Version::leading(torch.release())
            }
            _ => cuda_wheels::library_version(path, owner.as_ref()),
        };
        // An upgrade of the driver brings a file of another name, and moves the link to it.
        let link =
            is_drivers.then(|| path.with_file_name(format!("{}.so.1", paths::library_stem(&name))));
        let successor = link.and_then(|link| driver_release(&source.canonicalize(&link).ok()?));
        let change = match successor {
            Some(_) if version.is_some() && successor != version => {
                Some(Change::Replaced(successor))
            }
            _ if !is_deleted => None,
            _ if source.exists(path) => Some(Change::Replaced(None)),
            _ => Some(Change::Deleted),
        };
        let object = (is_drivers && !is_deleted).then(|| root.object(path).ok()).flatten();
        let kind = object.map(|(_, object)| host::identify(path, &object).0);
        Self {
            path: path.clone(),
            stem: plain_stem(&name).to_owned(),
            version,
            owner,
            kind,
            change,
        }
    }

    pub fn name(&self) -> String {
        paths::file_name(&self.path).into_owned()
    }

    pub fn is_drivers(&self) -> bool {
        libraries::is_driver_library(&self.name())
    }

    /// Whether a wheel renamed it, so that it cannot clash with another copy.
    pub fn is_vendored(&self) -> bool {
        paths::library_stem(&self.name()) != self.stem
    }

    fn is_for_cuda(&self) -> bool {
        matches!(self.stem.as_str(), "libcuda" | "libcudart" | "libcublas")
            || libtorch::is_cuda_library(&self.name())
    }
}

/// On WSL and Jetson the file is `libcuda.so.1.1`, which is no driver release.
fn driver_release(path: &Path) -> Option<Version> {
    cuda_wheels::library_version(path, None).filter(|version| version.major() >= 100)
}

/// auditwheel names its copy such as `libcudart-1a2b3c4d.so.12`.
fn plain_stem(name: &str) -> &str {
    let stem = name.split('.').next().unwrap_or(name);
    let is_hash = |text: &str| text.len() == 8 && text.bytes().all(|it| it.is_ascii_hexdigit());
    stem.rsplit_once('-').filter(|(_, end)| is_hash(end)).map_or(stem, |(plain, _)| plain)
}

fn is_shown(name: &str) -> bool {
    let plain = format!("{}.so", plain_stem(name));
    libraries::cuda_library(&plain).is_some()
        || libraries::is_driver_library(name)
        || ["libtorch", "libc10"].iter().any(|start| name.starts_with(start))
}

fn is_gpu_device(path: &str) -> bool {
    ["/dev/nvidia", "/dev/nvgpu", "/dev/nvhost-gpu", Devices::WSL]
        .iter()
        .any(|start| path.starts_with(start))
}
