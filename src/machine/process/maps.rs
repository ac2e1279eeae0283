//! Parses `/proc/PID/maps`.

use std::path::PathBuf;

use itertools::Itertools;

use crate::source::paths;

/// The suffix that the kernel adds to the path of a file that was removed or replaced.
pub const DELETED: &str = " (deleted)";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Mapping {
    pub path: PathBuf,
    pub is_deleted: bool,
}

/// Returns each shared object with an executable mapping. A file that is only being read has none.
pub fn shared_objects(maps: &str) -> Vec<Mapping> {
    let parse_line = |line: &str| {
        line.split(' ').nth(1).filter(|permissions| permissions.contains('x'))?;
        let text = &line[line.find('/')?..];
        let path = PathBuf::from(text.strip_suffix(DELETED).unwrap_or(text));
        let is_library = paths::is_shared_object(paths::file_name(&path).as_bytes());
        is_library.then(|| Mapping { path, is_deleted: text.ends_with(DELETED) })
    };
    maps.lines().filter_map(parse_line).unique().collect()
}
