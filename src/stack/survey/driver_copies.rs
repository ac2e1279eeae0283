//! Copies of the driver's libraries among the files, which matter when they are judged for another
//! machine.

use std::path::PathBuf;

use itertools::Itertools;

use super::copies;
use crate::machine::host::{CopyKind, LIBCUDA, identify};
use crate::native::elf::driver_note;
use crate::native::loader::{Loader, Outcome, Process};
use crate::version::Version;

/// A file that answers to the name of one of the driver's libraries.
#[derive(Debug, Clone)]
pub struct DriverCopy {
    pub path: PathBuf,
    pub kind: CopyKind,
    /// The driver's version, from the real file's name.
    pub version: Option<Version>,
    /// Whether the loader picks it.
    pub wins: bool,
    /// The branches of the kernel module that it can run on, if it says.
    branches: Option<Vec<u32>>,
}

/// The libcuda that wins, and those that toolkits keep beside them.
pub(super) fn find_all(process: &Process) -> Vec<DriverCopy> {
    let loader = process.loader;
    let beside_toolkits = copies::toolkits(loader.system).into_iter().flat_map(|toolkit| {
        ["compat", "cuda-compat"].map(|folder| toolkit.join(folder).join(LIBCUDA))
    });
    let spare = beside_toolkits.filter_map(|path| DriverCopy::read(loader, path));
    let all = winner(process, LIBCUDA).into_iter().chain(spare);
    all.unique_by(|copy| loader.reader.object(&copy.path).ok().map(|(id, _)| id)).collect()
}

/// The copy that answers when the process asks for `name`.
pub(super) fn winner(process: &Process, name: &str) -> Option<DriverCopy> {
    let searched = || {
        let last =
            process.trail(name, None).into_iter().find(|place| place.outcome.ends_search())?;
        matches!(last.outcome, Outcome::Found(_)).then_some(last.path)
    };
    let path = process.loaded(name).map(|library| library.path.clone()).or_else(searched)?;
    Some(DriverCopy { wins: true, ..DriverCopy::read(process.loader, path)? })
}

impl DriverCopy {
    fn read(loader: &Loader, path: PathBuf) -> Option<Self> {
        let source = &loader.system.source;
        let (real, (_, object)) =
            (source.canonicalize(&path).ok()?, loader.reader.object(&path).ok()?);
        let (kind, version) = identify(&real, &object);
        let branches = source.open(&path).ok().and_then(|file| driver_note::branches(&file));
        Some(Self { path, kind, version, wins: false, branches })
    }

    /// Whether it is a forward-compatibility library that does not rule this driver out.
    pub fn may_bridge(&self, driver: Version) -> bool {
        self.kind == CopyKind::Compat
            && self.branches.as_ref().is_none_or(|branches| branches.contains(&driver.major()))
    }
}
