//! Finds copies of the driver's libraries, which matter when checking for another machine.

use std::path::PathBuf;

use itertools::Itertools;

use super::copies;
use crate::machine::host::{DriverLibraryKind, LIBCUDA, identify_library};
use crate::native::elf::driver_note;
use crate::native::loader::{Loader, SearchOutcome, SimulatedProcess};
use crate::version::Version;

/// A file that has the name of one of the driver's libraries.
#[derive(Debug, Clone)]
pub struct DriverCopy {
    pub path: PathBuf,
    pub kind: DriverLibraryKind,
    /// The driver version in the file's name, after resolving symlinks.
    pub version: Option<Version>,
    /// Whether the loader picks this copy.
    pub is_selected: bool,
    /// The kernel module branches that this copy supports, if its ELF note lists them.
    branches: Option<Vec<u32>>,
}

/// Returns the libcuda that the loader picks, and the forward-compatibility copies in toolkits.
pub(super) fn find_all(process: &SimulatedProcess) -> Vec<DriverCopy> {
    let loader = process.loader;
    let beside_toolkits = copies::toolkits(loader.system).into_iter().flat_map(|toolkit| {
        ["compat", "cuda-compat"].map(|folder| toolkit.join(folder).join(LIBCUDA))
    });
    let spare = beside_toolkits.filter_map(|path| DriverCopy::read(loader, path));
    let all = find_selected(process, LIBCUDA).into_iter().chain(spare);
    all.unique_by(|copy| loader.reader.object(&copy.path).ok().map(|(id, _)| id)).collect()
}

/// Returns the copy that the loader picks when `process` asks for `name`.
pub(super) fn find_selected(process: &SimulatedProcess, name: &str) -> Option<DriverCopy> {
    let searched = || {
        let last =
            process.trail(name, None).into_iter().find(|tried| tried.outcome.ends_search())?;
        matches!(last.outcome, SearchOutcome::Found(_)).then_some(last.path)
    };
    let path = process.loaded(name).map(|library| library.path.clone()).or_else(searched)?;
    Some(DriverCopy { is_selected: true, ..DriverCopy::read(process.loader, path)? })
}

impl DriverCopy {
    fn read(loader: &Loader, path: PathBuf) -> Option<Self> {
        let source = &loader.system.source;
        let real = source.canonicalize(&path).ok()?;
        let (_, object) = loader.reader.object(&path).ok()?;
        let (kind, version) = identify_library(&real, &object);
        let branches = source.open(&path).ok().and_then(|file| driver_note::read_branches(&file));
        Some(Self { path, kind, version, is_selected: false, branches })
    }

    /// Returns whether this is a forward-compatibility library that may support `driver`.
    pub fn may_support_driver(&self, driver: Version) -> bool {
        self.kind == DriverLibraryKind::Compat
            && self.branches.as_ref().is_none_or(|branches| branches.contains(&driver.major()))
    }
}
