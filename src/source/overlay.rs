//! Adds files to a tree and removes files from it, in memory. Paths must contain no symlinks. Each
//! `in_base` argument performs the same operation on the underlying tree.

use std::io;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rustc_hash::FxHashSet;
use rustix::io::Errno;

use super::archive::{Archive, Node};
use super::{Blob, DirEntry, FileId, FileKind, Metadata};

/// No real device has this number, so an added file never shares an ID with a file of the base.
const DEVICE: u64 = u64::MAX;

/// The difference between two file trees. An added file has a name and a size, and no contents.
#[derive(Debug, Default)]
pub struct Overlay {
    added: Archive,
    removed: FxHashSet<PathBuf>,
}

impl Overlay {
    pub fn add(&mut self, path: &Path, len: u64) -> io::Result<FileId> {
        Ok(FileId(DEVICE, self.added.place(path, Node::Unread(len))? as u64))
    }

    /// Removes a file, or a folder and all its contents.
    pub fn remove(&mut self, path: &Path) {
        self.added.remove(path);
        self.removed.insert(path.to_owned());
    }

    pub(super) fn metadata(
        &self,
        path: &Path,
        in_base: impl FnOnce() -> io::Result<Metadata>,
    ) -> io::Result<Metadata> {
        let with_device = |it: Metadata| Metadata { id: FileId(DEVICE, it.id.1), ..it };
        self.look_up(path, in_base, || self.added.metadata(path).map(with_device))
    }

    pub(super) fn link_target(
        &self,
        path: &Path,
        in_base: impl FnOnce() -> io::Result<Option<PathBuf>>,
    ) -> io::Result<Option<PathBuf>> {
        self.look_up(path, in_base, || self.added.link_target(path))
    }

    pub(super) fn open(
        &self,
        path: &Path,
        in_base: impl FnOnce() -> io::Result<Blob>,
    ) -> io::Result<Blob> {
        self.look_up(path, in_base, || self.added.open(path))
    }

    pub(super) fn list(
        &self,
        folder: &Path,
        in_base: impl FnOnce() -> io::Result<Vec<DirEntry>>,
    ) -> io::Result<Vec<DirEntry>> {
        let mut entries = self.look_up(folder, in_base, || self.added.list(folder))?;
        entries.retain(|entry| !self.removed.contains(&folder.join(&entry.name)));
        let added = self.added.list(folder).unwrap_or_default();
        Ok(added.into_iter().chain(entries).unique_by(|entry| entry.name.clone()).collect())
    }

    /// Asks the base first, unless `path` was removed or replaced, and then the added files.
    fn look_up<T>(
        &self,
        path: &Path,
        in_base: impl FnOnce() -> io::Result<T>,
        in_added: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let is_hidden = self.added.metadata(path).is_ok_and(|added| added.kind == FileKind::File)
            || path.ancestors().any(|ancestor| self.removed.contains(ancestor));
        match if is_hidden { Err(Errno::NOENT.into()) } else { in_base() } {
            Err(error) if error.kind() == io::ErrorKind::NotFound => in_added(),
            result => result,
        }
    }
}
