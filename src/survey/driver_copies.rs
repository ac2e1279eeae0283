//! Copies of libcuda among the files, which matter when they are judged for another machine.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::whereabouts;
use crate::loader::{Loader, Outcome, Process};
use crate::source::paths;
use crate::version::Dotted;

const NAME: &str = "libcuda.so.1";

#[derive(Debug, Clone)]
pub struct DriverCopy {
    pub path: PathBuf,
    pub kind: CopyKind,
    /// The driver's version, from the real file's name.
    pub version: Option<Dotted>,
    /// Whether the loader picks it.
    pub wins: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CopyKind {
    Driver,
    /// From NVIDIA's `cuda-compat` package.
    Compat,
    /// The toolkit's file for linking, whose every function fails.
    Stub,
}

pub fn find_all(loader: &Loader, process: &Process) -> Vec<DriverCopy> {
    let source = &loader.system.source;
    let picked =
        process.trail(NAME, None).into_iter().find(|attempt| attempt.outcome.ends_search());
    let picked =
        picked.filter(|attempt| matches!(attempt.outcome, Outcome::Found(_))).map(|it| it.path);
    let beside_toolkits = whereabouts::toolkits(loader.system).into_iter().flat_map(|toolkit| {
        ["compat", "cuda-compat"].map(|folder| toolkit.join(folder).join(NAME))
    });
    let describe = |path: PathBuf| {
        let (real, (id, object)) = (source.canonicalize(&path).ok()?, loader.object(&path).ok()?);
        let is_in =
            |path: &Path, word| path.iter().any(|folder| folder.to_string_lossy().contains(word));
        let kind = match (object.needed.is_empty() || is_in(&real, "stubs"), is_in(&real, "compat"))
        {
            (true, _) => CopyKind::Stub,
            (_, true) => CopyKind::Compat,
            _ => CopyKind::Driver,
        };
        let version = paths::library_version(&paths::file_name(&real))
            .and_then(Dotted::leading)
            .filter(|it| it.major() > 1);
        Some((id, DriverCopy { wins: Some(&path) == picked.as_ref(), path, kind, version }))
    };
    picked
        .clone()
        .into_iter()
        .chain(beside_toolkits)
        .filter_map(describe)
        .unique_by(|(id, _)| *id)
        .map(|(_, it)| it)
        .collect()
}
