//! The process's mounts, which show what a container was handed from outside.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::source::Source;

/// The text of `/proc/self/mountinfo`.
#[derive(Debug)]
pub struct Mounts(pub String);

/// One line of that.
#[derive(Debug, Clone)]
pub struct Mount {
    pub point: PathBuf,
    /// The mount's own, and its file system's.
    options: Vec<String>,
}

/// Where the file behind a bind mount lies.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MountSource {
    /// From the root of its own file system.
    pub path: String,
    pub file_system: String,
}

impl Mounts {
    pub fn read(source: &Source) -> Self {
        Self(source.read_text("/proc/self/mountinfo").unwrap_or_default())
    }

    /// The line for the topmost mount at a path.
    pub fn line_at(&self, path: &str) -> Option<&str> {
        self.0.lines().rfind(|line| line.split(' ').nth(4) == Some(path))
    }

    /// The mount on which a path lies. The path must have no links in it.
    pub fn holding(&self, path: &Path) -> Option<Mount> {
        let parse = |line: &str| {
            let fields: Vec<_> = line.split(' ').collect();
            let options =
                [fields.get(5)?, fields.last()?].into_iter().flat_map(|list| list.split(','));
            Some(Mount {
                point: fields[4].replace(r"\040", " ").into(),
                options: options.map(str::to_owned).collect(),
            })
        };
        let around =
            self.0.lines().filter_map(parse).filter(|mount| path.starts_with(&mount.point));
        // Of several at one point, the last is on top.
        around.max_by_key(|mount| mount.point.as_os_str().len())
    }

    pub fn is_writable(&self, path: &str) -> bool {
        let options = self.line_at(path).and_then(|line| line.split(' ').nth(5));
        options.is_some_and(|options| options.starts_with("rw"))
    }

    pub fn source_of(&self, path: &str) -> Option<MountSource> {
        let (mount, file_system) = self.line_at(path)?.split_once(" - ")?;
        Some(MountSource {
            path: mount.split(' ').nth(3)?.into(),
            file_system: file_system.split(' ').next()?.into(),
        })
    }
}

impl Mount {
    pub fn has(&self, option: &str) -> bool {
        self.options.iter().any(|it| it == option)
    }

    /// The kernel leaves a tmpfs's size out if it is the default, half of the memory.
    pub fn kibibytes(&self) -> Option<u64> {
        self.options.iter().find_map(|it| it.strip_prefix("size=")?.strip_suffix('k')?.parse().ok())
    }
}
