//! File types, folder entries and `stat` metadata.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileKind {
    File,
    Directory,
    Link,
    CharacterDevice,
    Other,
}

/// A file's device and inode numbers, which all its hard links share.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileId(pub(super) u64, pub(super) u64);

#[derive(Debug, Clone, Copy)]
pub struct Metadata {
    pub kind: FileKind,
    pub len: u64,
    pub id: FileId,
    pub permissions: u32,
    /// The modification time, which is `None` in an archive.
    pub modified: Option<SystemTime>,
    /// The major and minor numbers of a device node.
    pub device: (u32, u32),
}

#[derive(Debug)]
pub struct DirEntry {
    pub name: OsString,
    pub kind: FileKind,
}

impl From<fs::FileType> for FileKind {
    fn from(file_type: fs::FileType) -> Self {
        match file_type {
            _ if file_type.is_file() => Self::File,
            _ if file_type.is_dir() => Self::Directory,
            _ if file_type.is_symlink() => Self::Link,
            _ if file_type.is_char_device() => Self::CharacterDevice,
            _ => Self::Other,
        }
    }
}

impl From<fs::Metadata> for Metadata {
    fn from(stat: fs::Metadata) -> Self {
        Self {
            kind: stat.file_type().into(),
            len: stat.len(),
            id: FileId(stat.dev(), stat.ino()),
            permissions: stat.mode() & 0o7777,
            modified: stat.modified().ok(),
            device: (rustix::fs::major(stat.rdev()), rustix::fs::minor(stat.rdev())),
        }
    }
}
