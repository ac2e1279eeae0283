//! Applies the entries of a layer, including whiteouts, to the tree of the lower layers.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::source::archive::{Archive, Node};
use crate::source::permissions::Permissions;

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";

/// One entry of a layer. The type `File` represents a regular file's contents.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct LayerEntry<File> {
    /// The path as bytes, because serde can only serialise a `PathBuf` that is UTF-8.
    #[serde(with = "serde_bytes")]
    pub path: Vec<u8>,
    pub perms: Permissions,
    pub content: Content<File>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Content<File> {
    File(File),
    /// The size of a file whose contents are unavailable.
    Unread(u64),
    Folder,
    Link(Vec<u8>),
    HardLink(Vec<u8>),
    Other,
}

impl<File> LayerEntry<File> {
    pub fn map<Other>(self, convert: impl FnOnce(File) -> Other) -> LayerEntry<Other> {
        let content = match self.content {
            Content::File(file) => Content::File(convert(file)),
            Content::Unread(len) => Content::Unread(len),
            Content::Folder => Content::Folder,
            Content::Link(target) => Content::Link(target),
            Content::HardLink(target) => Content::HardLink(target),
            Content::Other => Content::Other,
        };
        LayerEntry { path: self.path, perms: self.perms, content }
    }
}

/// Applies a layer. Whiteouts go first, since they hide only lower layers' files, in any order.
pub(super) fn apply(changes: Vec<LayerEntry<Node>>, tree: &mut Archive) -> io::Result<()> {
    let mut additions = Vec::new();
    for change in changes {
        let path = as_path(&change.path);
        let name = path.file_name().unwrap_or_default().as_bytes();
        // `.wh.` and `.wh..` name no entry, and must not remove the folder itself.
        let hidden = name.strip_prefix(WHITEOUT).and_then(|rest| as_path(rest).file_name());
        match (hidden, &change.content) {
            _ if name == OPAQUE => tree.clear(&path.with_file_name("")),
            (Some(hidden), _) => tree.remove(&path.with_file_name(hidden)),
            // A folder may replace a symlink, which the whiteouts inside it must not follow.
            (None, Content::Folder) => {
                let result = tree.insert(path, Node::empty_directory(), Permissions::DEFAULT);
                result.map_err(|cause| with_path(path, cause))?;
                additions.push(change);
            }
            (None, _) => additions.push(change),
        }
    }
    additions.into_iter().try_for_each(|change| add(change, tree))
}

pub(super) fn add(entry: LayerEntry<Node>, tree: &mut Archive) -> io::Result<()> {
    let path = as_path(&entry.path);
    let node = match entry.content {
        Content::File(node) => node,
        Content::Unread(len) => Node::Unread(len),
        Content::Folder => Node::empty_directory(),
        Content::Link(target) => Node::Link(as_path(&target).to_owned()),
        Content::Other => Node::Other,
        Content::HardLink(target) => {
            let target = as_path(&target);
            let failed =
                |cause| io::Error::other(format!("a hard link to {}: {cause}", target.display()));
            return tree.hard_link(path, target).map_err(|cause| with_path(path, failed(cause)));
        }
    };
    tree.insert(path, node, entry.perms).map_err(|cause| with_path(path, cause))
}

pub(super) fn with_path(path: &Path, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("{}: {cause}", path.display()))
}

fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}
