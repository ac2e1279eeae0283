//! The driver's user-space libraries, as one program would find them.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::elf::driver_note;
use crate::loader::{Library, Outcome, Process};
use crate::source::{Source, System, paths};
use crate::version::Dotted;

pub const LIBCUDA: &str = "libcuda.so.1";
pub const LIBNVML: &str = "libnvidia-ml.so.1";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Libraries {
    pub cuda: Option<DriverLibrary>,
    pub nvml: Option<DriverLibrary>,
    /// The copies of libcuda that come later in the search.
    pub shadowed_cuda: Vec<DriverLibrary>,
    /// Each file named libcuda.so.1 that the loader could not use, with the reason.
    pub unusable_cuda: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DriverLibrary {
    pub path: String,
    /// The loader's rule, such as `ld-library-path`.
    pub found_by: String,
    /// The driver release in the name of the file behind the links.
    pub version: Option<Dotted>,
    pub is_stub: bool,
    /// Whether it lies in the folder of a forward-compatibility package.
    pub is_compat: bool,
    /// The branches of the kernel module that it says it can run on.
    pub branches: Vec<u32>,
    /// Kept for the libcuda that wins.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub exports: BTreeSet<String>,
}

impl Libraries {
    pub(super) fn find(system: &System, process: &Process) -> Option<Self> {
        let describe = |library: &Library| DriverLibrary::read(&system.source, library);
        let winner = |name| process.clone().open(name, None, crate::loader::Scope::Local).group;
        let (cuda, nvml) = (winner(LIBCUDA), winner(LIBNVML));
        let (cuda, nvml) = (cuda.first(), nvml.first());
        if !system.is_live() && cuda.is_none() && process.loaded("libc.so.6").is_none() {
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
        Some(Self {
            cuda: cuda.map(|it| DriverLibrary { exports: exports(it), ..describe(it) }),
            nvml: nvml.map(|it| describe(it)),
            shadowed_cuda: copies.iter().unique_by(|it| it.id).map(|it| describe(it)).collect(),
            unusable_cuda: unusable_cuda.into_iter().unique().collect(),
        })
    }
}

impl DriverLibrary {
    fn read(source: &Source, library: &Library) -> Self {
        let file = source.canonicalize(&library.path).unwrap_or_else(|_| library.path.clone());
        let folder = paths::file_name(paths::folder_of(&file));
        let version = paths::library_version(&paths::file_name(&file)).and_then(Dotted::leading);
        // On WSL and Jetson the file is `libcuda.so.1.1`, which is no driver release.
        let version = version.filter(|version| version.major() >= 100);
        let branches = source.open(&file).ok().and_then(|file| driver_note::branches(&file));
        Self {
            path: paths::text(&library.path),
            found_by: library.rule.key().into(),
            version,
            is_stub: folder == "stubs" || (version.is_none() && library.object.needed.is_empty()),
            is_compat: file.iter().any(|step| step == "compat" || step == "cuda-compat"),
            branches: branches.unwrap_or_default(),
            exports: BTreeSet::new(),
        }
    }
}

fn exports(library: &Library) -> BTreeSet<String> {
    library.object.symbols.exports(|_| true).into_iter().collect()
}
