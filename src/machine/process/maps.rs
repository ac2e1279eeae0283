//! `/proc/PID/maps`.

use std::path::PathBuf;

use itertools::Itertools;

use crate::source::paths;

/// What the kernel adds to the path of a file that has been removed, or renamed over.
pub const DELETED: &str = " (deleted)";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Mapping {
    pub path: PathBuf,
    pub is_deleted: bool,
}

/// Those that have code mapped, each once. A file that is only being read has none.
pub fn shared_objects(maps: &str) -> Vec<Mapping> {
    let of_line = |line: &str| {
        line.split(' ').nth(1).filter(|permissions| permissions.contains('x'))?;
        let shown = &line[line.find('/')?..];
        let path = PathBuf::from(shown.strip_suffix(DELETED).unwrap_or(shown));
        let is_library = paths::is_shared_object(paths::file_name(&path).as_bytes());
        is_library.then(|| Mapping { path, is_deleted: shown.ends_with(DELETED) })
    };
    maps.lines().filter_map(of_line).unique().collect()
}
