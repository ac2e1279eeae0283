//! Parses the mount table, which shows the files that were passed into a container.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::source::Source;

/// The text of `/proc/self/mountinfo`.
#[derive(Debug)]
pub struct Mounts(pub String);

/// One line of `/proc/self/mountinfo`.
#[derive(Debug, Clone)]
pub struct MountInfo {
    pub point: PathBuf,
    /// The options of the mount and of its file system.
    options: Vec<String>,
}

/// The location of the file behind a bind mount.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MountSource {
    /// The path from the root of the file's own file system.
    pub path: String,
    pub file_system: String,
}

impl Mounts {
    pub fn read(source: &Source) -> Self {
        Self(source.read_text("/proc/self/mountinfo").unwrap_or_default())
    }

    /// Returns the line of the topmost mount whose mount point is `path`.
    pub fn line_at(&self, path: &str) -> Option<&str> {
        self.0.lines().rfind(|line| line.split(' ').nth(4) == Some(path))
    }

    /// Returns the mount that contains `path`, which must not contain symlinks.
    pub fn find_containing(&self, path: &Path) -> Option<MountInfo> {
        let parse = |line: &str| {
            let fields: Vec<_> = line.split(' ').collect();
            let lists = [fields.get(5)?, fields.last()?].into_iter();
            let options = lists.flat_map(|list| list.split(',')).map(str::to_owned).collect();
            Some(MountInfo { point: fields[4].replace(r"\040", " ").into(), options })
        };
        let mounts = self.0.lines().filter_map(parse);
        let containing = mounts.filter(|mount| path.starts_with(&mount.point));
        // If several mounts share a mount point, the last one is on top.
        containing.max_by_key(|mount| mount.point.as_os_str().len())
    }

    pub fn is_writable(&self, path: &str) -> bool {
        let options = self.line_at(path).and_then(|line| line.split(' ').nth(5));
        options.is_some_and(|options| options.starts_with("rw"))
    }

    pub fn bind_source(&self, path: &str) -> Option<MountSource> {
        let (mount, file_system) = self.line_at(path)?.split_once(" - ")?;
        Some(MountSource {
            path: mount.split(' ').nth(3)?.into(),
            file_system: file_system.split(' ').next()?.into(),
        })
    }
}

impl MountInfo {
    pub fn has_option(&self, option: &str) -> bool {
        self.options.iter().any(|own| own == option)
    }

    /// Returns the size of a tmpfs. The kernel omits the default size, which is half of the memory.
    pub fn size_kib(&self) -> Option<u64> {
        self.options.iter().find_map(|it| it.strip_prefix("size=")?.strip_suffix('k')?.parse().ok())
    }
}
