//! The driver's user-space libraries, as one program would find them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::mounts::{MountSource, Mounts};
use crate::native::elf::{Object, driver_note};
use crate::native::loader::{Library, Outcome, Process};
use crate::source::{Source, System, paths};
use crate::version::Version;

pub const LIBCUDA: &str = "libcuda.so.1";
pub const LIBNVML: &str = "libnvidia-ml.so.1";

/// Where platforms put the driver's libraries, and leave it to the image to look.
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
pub struct Libraries {
    pub cuda: Option<DriverLibrary>,
    pub nvml: Option<DriverLibrary>,
    /// The copies of libcuda that come later in the search.
    pub shadowed_cuda: Vec<DriverLibrary>,
    /// The copies that the search never reaches: in a platform's folder, or beside the winner.
    pub unsearched_cuda: Vec<DriverLibrary>,
    /// Each file named libcuda.so.1 that the loader could not use, with the reason.
    pub unusable_cuda: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DriverLibrary {
    pub path: String,
    /// The file behind the links.
    pub file: Option<String>,
    /// Set if that file is a mount of its own, as the container toolkit makes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mounted_from: Option<MountSource>,
    /// The loader's rule, such as `ld-library-path`.
    pub found_by: String,
    /// The driver release in the name of the file behind the links.
    pub version: Option<Version>,
    pub is_stub: bool,
    /// Whether it lies in the folder of a forward-compatibility package.
    pub is_compat: bool,
    /// The branches of the kernel module that it says it can run on.
    pub branches: Vec<u32>,
    /// Kept for the libcuda that wins.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub exports: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CopyKind {
    Driver,
    /// From NVIDIA's `cuda-compat` package.
    Compat,
    /// The toolkit's file for linking, whose every function fails.
    Stub,
}

impl Libraries {
    pub(super) fn find(system: &System, process: &Process) -> Option<Self> {
        let source = &system.source;
        let mounts = Mounts::read(source);
        let describe = |library: &Library| DriverLibrary {
            found_by: library.rule.key().into(),
            ..DriverLibrary::read(source, &library.path, process.loader.tables(library), &mounts)
        };
        let exports = |library| {
            process.loader.tables(library).symbols.exports(|_| true).into_iter().collect()
        };
        let winner =
            |name| process.clone().open(name, None, crate::native::loader::Scope::Local).group;
        let (cuda, nvml) = (winner(LIBCUDA), winner(LIBNVML));
        let (cuda, nvml) = (cuda.first(), nvml.first());
        let mut unsearched = unsearched_copies(source, cuda.map(|winner| &*winner.path));
        let has_any =
            cuda.is_some() || !unsearched.is_empty() || process.loaded("libc.so.6").is_some();
        if !system.is_live() && !has_any {
            return None;
        }

        let (mut copies, mut unusable_cuda) = (Vec::new(), Vec::new());
        for attempt in process.trail(LIBCUDA, None) {
            match attempt.outcome {
                Outcome::Found(copy) => copies.push(copy),
                Outcome::Absent => {}
                other => unusable_cuda.push(format!("{}: {other}", attempt.path.display())),
            }
        }
        copies.retain(|copy| cuda.is_none_or(|winner| winner.id != copy.id));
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

/// ldconfig links `libcuda.so.1` to the newest release in a folder, which hides the others there.
fn unsearched_copies(source: &Source, winner: Option<&Path>) -> Vec<PathBuf> {
    let on_platform = PLATFORM_FOLDERS.iter().map(|folder| format!("{folder}/{LIBCUDA}"));
    let winner = winner.and_then(|path| source.canonicalize(path).ok());
    let beside =
        winner.iter().flat_map(|file| source.glob(paths::folder_of(file), "libcuda.so.*.*"));
    on_platform.flat_map(|pattern| source.glob("/", &pattern)).chain(beside).collect()
}

impl DriverLibrary {
    fn read(source: &Source, path: &Path, object: &Object, mounts: &Mounts) -> Self {
        let file = source.canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let (kind, version) = identify(&file, object);
        let branches = source.open(&file).ok().and_then(|file| driver_note::branches(&file));
        let mounted_from = mounts.source_of(&paths::text(&file));
        // The toolkit may mount an image's compatibility libraries among the driver's own.
        let is_mounted_compat =
            mounted_from.as_ref().is_some_and(|from| is_in_compat_folder(from.path.as_ref()));
        Self {
            path: paths::text(path),
            file: Some(paths::text(&file)),
            version,
            is_stub: kind == CopyKind::Stub,
            is_compat: kind == CopyKind::Compat || is_mounted_compat,
            mounted_from,
            branches: branches.unwrap_or_default(),
            ..Self::default()
        }
    }
}

fn is_in_compat_folder(path: &Path) -> bool {
    path.iter().any(|step| step == "compat" || step == "cuda-compat")
}

/// What a copy of one of the driver's libraries is, and its release. `real` has no links in it.
pub fn identify(real: &Path, object: &Object) -> (CopyKind, Option<Version>) {
    let version = paths::library_version(&paths::file_name(real)).and_then(Version::leading);
    // On WSL and Jetson the file is `libcuda.so.1.1`, which is no driver release.
    let version = version.filter(|version| version.major() >= 100);
    let is_bare = version.is_none() && object.needed.is_empty();
    let kind = if is_bare || paths::folder_of(real).ends_with("stubs") {
        CopyKind::Stub
    } else if is_in_compat_folder(real) {
        CopyKind::Compat
    } else {
        CopyKind::Driver
    };
    (kind, version)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Blob;

    #[test]
    fn a_folder_counts_only_by_its_whole_name() {
        let this_test = Blob::open(&std::env::current_exe().unwrap()).unwrap();
        let object = Object::read(&this_test).unwrap();
        let rows = [
            ("/usr/local/cuda/lib64/stubs/libcuda.so", CopyKind::Stub),
            ("/usr/local/cuda/compat/lib.real/libcuda.so.580.95.05", CopyKind::Compat),
            ("/srv/compat-tests/libcuda.so.580.95.05", CopyKind::Driver),
            ("/opt/nostubs/libcuda.so.580.95.05", CopyKind::Driver),
        ];
        for (path, kind) in rows {
            assert_eq!(identify(path.as_ref(), &object).0, kind, "{path}");
        }
    }
}
