//! Finds the driver's user-space libraries as the dynamic loader would for a given program.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::mounts::{MountSource, Mounts};
use crate::native::elf::{Object, driver_note};
use crate::native::loader::{Library, SearchOutcome, SimulatedProcess, SymbolScope};
use crate::source::{Source, System, paths};
use crate::version::Version;

pub const LIBCUDA: &str = "libcuda.so.1";
pub const LIBNVML: &str = "libnvidia-ml.so.1";

/// Folders in which platforms install the driver's libraries, and that may not be searched.
const PLATFORM_FOLDERS: [&str; 9] = [
    // Google Kubernetes Engine: in a pod, and on the node.
    "usr/local/nvidia/lib64",
    "home/kubernetes/bin/nvidia/lib64",
    // Container-Optimized OS, Colab, WSL 2, NixOS and Apptainer.
    "var/lib/nvidia/lib64",
    "usr/lib64-nvidia",
    "usr/lib/wsl/lib",
    "run/opengl-driver/lib",
    ".singularity.d/libs",
    // The GPU Operator's driver container, and Jetson.
    "run/nvidia/driver/usr/lib/*-linux-gnu",
    "usr/lib/aarch64-linux-gnu/tegra",
];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostLibraries {
    pub cuda: Option<DriverLibrary>,
    pub nvml: Option<DriverLibrary>,
    /// The copies of libcuda that come later in the search.
    pub shadowed_cuda: Vec<DriverLibrary>,
    /// The copies that the search never reaches, in a platform's folder or beside the loaded copy.
    pub unsearched_cuda: Vec<DriverLibrary>,
    /// Each file named libcuda.so.1 that the loader could not use, with the reason.
    pub unusable_cuda: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DriverLibrary {
    pub path: String,
    /// The path with symlinks resolved.
    pub file: Option<String>,
    /// The source of the bind mount, if the file is one. The container toolkit makes such mounts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mounted_from: Option<MountSource>,
    /// The search rule that found the library, such as `ld-library-path`.
    pub found_by: String,
    /// The driver release in the resolved file name.
    pub version: Option<Version>,
    pub is_stub: bool,
    /// Whether the library is in the folder of a forward-compatibility package.
    pub is_compat: bool,
    /// The kernel module branches that the library declares support for.
    pub branches: Vec<u32>,
    /// The exported symbols. Recorded only for the libcuda that gets loaded.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub exports: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DriverLibraryKind {
    Driver,
    /// A forward-compatibility library from NVIDIA's `cuda-compat` package.
    Compat,
    /// The toolkit's link-time stub, in which every function fails.
    Stub,
}

impl HostLibraries {
    pub(super) fn find(system: &System, process: &SimulatedProcess) -> Option<Self> {
        let source = &system.source;
        let mounts = Mounts::read(source);
        let describe = |library: &Library| DriverLibrary {
            found_by: library.rule.key().into(),
            ..DriverLibrary::read(source, &library.path, process.loader.object(library), &mounts)
        };
        let exports = |library| {
            process.loader.object(library).symbols.exports(|_| true).into_iter().collect()
        };
        let dlopen = |name| process.clone().dlopen(name, None, SymbolScope::Local).group;
        let (cuda, nvml) = (dlopen(LIBCUDA), dlopen(LIBNVML));
        let (cuda, nvml) = (cuda.first(), nvml.first());
        let mut unsearched = unsearched_copies(source, cuda.map(|loaded| &*loaded.path));
        let has_any =
            cuda.is_some() || !unsearched.is_empty() || process.loaded("libc.so.6").is_some();
        if !system.is_live() && !has_any {
            return None;
        }

        let (mut copies, mut unusable_cuda) = (Vec::new(), Vec::new());
        for attempt in process.trail(LIBCUDA, None) {
            match attempt.outcome {
                SearchOutcome::Found(copy) => copies.push(copy),
                SearchOutcome::NotFound => {}
                other => unusable_cuda.push(format!("{}: {other}", attempt.path.display())),
            }
        }
        copies.retain(|copy| cuda.is_none_or(|loaded| loaded.id != copy.id));
        let searched = copies.iter().chain(cuda).map(|copy| copy.id).collect_vec();
        unsearched
            .retain(|path| source.metadata(path).is_ok_and(|file| !searched.contains(&file.id)));
        let describe_unsearched = |path: &PathBuf| {
            let object = Object::read(&source.open(path).ok()?).ok()?;
            Some(DriverLibrary::read(source, path, &object, &mounts))
        };
        Some(Self {
            unsearched_cuda: unsearched.iter().filter_map(describe_unsearched).collect(),
            cuda: cuda.map(|it| DriverLibrary { exports: exports(it), ..describe(it) }),
            nvml: nvml.map(|it| describe(it)),
            shadowed_cuda: copies.iter().unique_by(|it| it.id).map(|it| describe(it)).collect(),
            unusable_cuda: unusable_cuda.into_iter().unique().collect(),
        })
    }
}

/// Returns the copies of libcuda in platform folders and beside the `loaded` one. ldconfig links
/// `libcuda.so.1` to the newest release in a folder, which hides the other releases there.
fn unsearched_copies(source: &Source, loaded: Option<&Path>) -> Vec<PathBuf> {
    let patterns = PLATFORM_FOLDERS.iter().map(|folder| format!("{folder}/{LIBCUDA}"));
    let loaded = loaded.and_then(|path| source.canonicalize(path).ok());
    let siblings = loaded.map(|file| source.glob(paths::parent(&file), "libcuda.so.*.*"));
    let in_platform_folders = patterns.flat_map(|pattern| source.glob("/", &pattern));
    in_platform_folders.chain(siblings.unwrap_or_default()).collect()
}

impl DriverLibrary {
    fn read(source: &Source, path: &Path, object: &Object, mounts: &Mounts) -> Self {
        let file = source.canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let (kind, version) = identify_library(&file, object);
        let branches = source.open(&file).ok().and_then(|file| driver_note::read_branches(&file));
        let mounted_from = mounts.bind_source(&paths::text(&file));
        // The toolkit may mount an image's compatibility libraries among the driver's own.
        let is_mounted_compat =
            mounted_from.as_ref().is_some_and(|from| is_in_compat_folder(from.path.as_ref()));
        Self {
            path: paths::text(path),
            file: Some(paths::text(&file)),
            version,
            is_stub: kind == DriverLibraryKind::Stub,
            is_compat: kind == DriverLibraryKind::Compat || is_mounted_compat,
            mounted_from,
            branches: branches.unwrap_or_default(),
            ..Self::default()
        }
    }
}

fn is_in_compat_folder(path: &Path) -> bool {
    path.iter().any(|part| part == "compat" || part == "cuda-compat")
}

/// Returns the kind and the release of a driver library. `path` must not contain symlinks.
pub fn identify_library(path: &Path, object: &Object) -> (DriverLibraryKind, Option<Version>) {
    let version = paths::library_version(&paths::file_name(path)).and_then(Version::parse_prefix);
    // On WSL and Jetson the file is `libcuda.so.1.1`, and 1.1 is not a driver release.
    let version = version.filter(|version| version.major() >= 100);
    let looks_like_stub = version.is_none() && object.needed.is_empty();
    let kind = if looks_like_stub || paths::parent(path).ends_with("stubs") {
        DriverLibraryKind::Stub
    } else if is_in_compat_folder(path) {
        DriverLibraryKind::Compat
    } else {
        DriverLibraryKind::Driver
    };
    (kind, version)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Blob;

    #[test]
    fn matches_only_exact_folder_names() {
        let executable = Blob::open(&std::env::current_exe().unwrap()).unwrap();
        let object = Object::read(&executable).unwrap();
        let rows = [
            ("/usr/local/cuda/lib64/stubs/libcuda.so", DriverLibraryKind::Stub),
            ("/usr/local/cuda/compat/lib.real/libcuda.so.580.95.05", DriverLibraryKind::Compat),
            ("/srv/compat-tests/libcuda.so.580.95.05", DriverLibraryKind::Driver),
            ("/opt/nostubs/libcuda.so.580.95.05", DriverLibraryKind::Driver),
        ];
        for (path, kind) in rows {
            assert_eq!(identify_library(path.as_ref(), &object).0, kind, "{path}");
        }
    }
}
