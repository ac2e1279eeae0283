//! An in-memory file tree whose file contents are ranges of an archive or of a temporary file.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

use super::permissions::{Access, Permissions, User};
use super::{Blob, DirEntry, FileId, FileKind, Metadata, confine};

/// Linux's `PATH_MAX`.
pub(super) const MAX_PATH: usize = 4096;
/// Real trees are a few dozen levels deep, and resolving a path is quadratic in its depth.
const MAX_DEPTH: usize = 128;
/// A folder takes about 450 bytes of memory, and one path implies a folder for each component.
const MAX_FOLDERS: usize = 500_000;

#[derive(Debug, Clone)]
pub struct Archive {
    /// The root is at index 0. A removed node stays in this list, but is unreachable.
    nodes: Vec<Node>,
    /// The permissions of each node, in the same order.
    perms: Vec<Permissions>,
    folders: usize,
    /// The user whose access is checked. The default is root, who may read everything.
    pub(super) user: User,
}

#[derive(Debug, Clone)]
pub(super) enum Node {
    Directory(BTreeMap<OsString, usize>),
    File(Blob),
    /// The size of a file whose contents were not kept.
    Unread(u64),
    Link(PathBuf),
    Other,
}

impl Node {
    pub(super) fn empty_directory() -> Self {
        Self::Directory(BTreeMap::new())
    }

    fn kind(&self) -> FileKind {
        match self {
            Self::Directory(_) => FileKind::Directory,
            Self::File(_) | Self::Unread(_) => FileKind::File,
            Self::Link(_) => FileKind::Link,
            Self::Other => FileKind::Other,
        }
    }
}

impl Default for Archive {
    fn default() -> Self {
        Self {
            nodes: vec![Node::empty_directory()],
            perms: vec![Permissions::DEFAULT],
            folders: 1,
            user: User::default(),
        }
    }
}

impl Archive {
    pub(super) fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        let index = self.find(path)?;
        let node = &self.nodes[index];
        let len = match node {
            Node::File(blob) => blob.len(),
            Node::Unread(len) => *len,
            _ => 0,
        };
        let (kind, id) = (node.kind(), FileId(0, index as u64));
        let permissions = self.perms[index].mode;
        Ok(Metadata { kind, len, id, permissions, modified: None, device: (0, 0) })
    }

    pub(super) fn link_target(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        match &self.nodes[self.find(path)?] {
            Node::Link(target) => Ok(Some(target.clone())),
            _ => Ok(None),
        }
    }

    pub(super) fn list(&self, path: &Path) -> io::Result<Vec<DirEntry>> {
        let Node::Directory(children) = self.readable_node(path)? else {
            return Err(Errno::NOTDIR.into());
        };
        let entry = |(name, &index): (&OsString, &usize)| DirEntry {
            name: name.clone(),
            kind: self.nodes[index].kind(),
        };
        Ok(children.iter().map(entry).collect())
    }

    pub(super) fn open(&self, path: &Path) -> io::Result<Blob> {
        match self.readable_node(path)? {
            Node::File(blob) => Ok(blob.clone()),
            Node::Unread(_) => Err(io::Error::other("its contents were not kept")),
            Node::Directory(_) => Err(Errno::ISDIR.into()),
            _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file")),
        }
    }

    /// Adds a node, replacing any existing node. A folder that replaces a folder keeps its entries.
    pub(super) fn insert(&mut self, path: &Path, node: Node, perms: Permissions) -> io::Result<()> {
        let path = self.resolve_folders(path)?;
        let is_merged = |index: &usize| {
            node.kind() == FileKind::Directory && self.nodes[*index].kind() == FileKind::Directory
        };
        let index = match self.find(&path).ok().filter(is_merged) {
            Some(folder) => folder,
            None => self.place(&path, node)?,
        };
        self.perms[index] = perms;
        Ok(())
    }

    pub(super) fn is_executable(&self, path: &Path) -> bool {
        self.find(path).and_then(|index| self.check_access(index, Access::Execute)).is_ok()
    }

    /// Adds a node at `path`, which must contain no symlinks, and returns the node's index.
    pub(super) fn place(&mut self, path: &Path, node: Node) -> io::Result<usize> {
        let index = self.add(node)?;
        self.attach(path, index).map(|()| index)
    }

    pub(super) fn hard_link(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        let index = self.find(&self.resolve_folders(target)?)?;
        if self.nodes[index].kind() == FileKind::Directory {
            return Err(Errno::PERM.into());
        }
        self.attach(&self.resolve_folders(path)?, index)
    }

    /// Removes the node at `path`, if it exists.
    pub(super) fn remove(&mut self, path: &Path) {
        if let (Some(folder), Some(name)) = (path.parent(), path.file_name())
            && let Some(children) = self.children_mut(folder)
        {
            children.remove(name);
        }
    }

    /// Removes every entry of `folder`, if it exists.
    pub(super) fn clear(&mut self, folder: &Path) {
        if let Some(children) = self.children_mut(folder) {
            children.clear();
        }
    }

    fn children_mut(&mut self, folder: &Path) -> Option<&mut BTreeMap<OsString, usize>> {
        let folder = confine::resolve(folder, |step| self.link_target(step)).ok()?;
        let index = self.find(&folder).ok()?;
        match &mut self.nodes[index] {
            Node::Directory(children) => Some(children),
            _ => None,
        }
    }

    /// Resolves the symlinks in the parent folders of `path`, which need not exist yet.
    fn resolve_folders(&self, path: &Path) -> io::Result<PathBuf> {
        let link_target = |step: &Path| Ok(self.link_target(step).unwrap_or(None));
        if path.as_os_str().len() > MAX_PATH {
            return Err(Errno::NAMETOOLONG.into());
        }
        if names(path).count() > MAX_DEPTH {
            return Err(limit_error(format!("a path is deeper than the limit of {MAX_DEPTH}")));
        }
        match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) => Ok(confine::resolve(folder, link_target)?.join(name)),
            _ => confine::resolve(path, link_target),
        }
    }

    fn add(&mut self, node: Node) -> io::Result<usize> {
        self.folders += usize::from(node.kind() == FileKind::Directory);
        if self.folders > MAX_FOLDERS {
            return Err(limit_error(format!("more folders than the limit of {MAX_FOLDERS}")));
        }
        self.nodes.push(node);
        self.perms.push(Permissions::DEFAULT);
        Ok(self.nodes.len() - 1)
    }

    /// Links the node at `index` into the tree at `path`, creating any missing parent folders.
    fn attach(&mut self, path: &Path, index: usize) -> io::Result<()> {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        let mut parent = 0;
        for step in names(folder) {
            parent = match self.child(parent, step) {
                Ok(child) if self.nodes[child].kind() == FileKind::Directory => child,
                _ => {
                    let folder = self.add(Node::empty_directory())?;
                    self.set_child(parent, step, folder)
                }
            };
        }
        self.set_child(parent, name, index);
        Ok(())
    }

    fn set_child(&mut self, parent: usize, name: &OsStr, child: usize) -> usize {
        if let Node::Directory(children) = &mut self.nodes[parent] {
            children.insert(name.to_owned(), child);
        }
        child
    }

    fn child(&self, parent: usize, name: &OsStr) -> io::Result<usize> {
        match &self.nodes[parent] {
            Node::Directory(children) => children.get(name).copied().ok_or(Errno::NOENT.into()),
            _ => Err(Errno::NOTDIR.into()),
        }
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        let step = |parent, name| self.child(self.check_access(parent, Access::Enter)?, name);
        names(path).try_fold(0, step)
    }

    fn readable_node(&self, path: &Path) -> io::Result<&Node> {
        Ok(&self.nodes[self.check_access(self.find(path)?, Access::Read)?])
    }

    fn check_access(&self, index: usize, access: Access) -> io::Result<usize> {
        self.perms[index].allow(&self.user, access).then_some(index).ok_or(Errno::ACCESS.into())
    }
}

fn names(path: &Path) -> impl Iterator<Item = &OsStr> {
    path.components().filter(|step| matches!(step, Component::Normal(_))).map(Component::as_os_str)
}

fn limit_error(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_implied_folders_against_limits() {
        let too_deep = "/a".repeat(129);
        let mut archive = Archive { folders: MAX_FOLDERS - 3, ..Archive::default() };
        let mut insert = |path| archive.insert(Path::new(path), Node::Other, Permissions::DEFAULT);
        assert!(insert(too_deep.as_str()).unwrap_err().to_string().contains("deeper"));
        insert("/a/b/c/file").unwrap();
        insert("/a/b/c/another").unwrap();
        assert!(insert("/d/file").unwrap_err().to_string().contains("more folders"));
    }
}
