//! Parses an image layer, which is a tar of changes to the tree of the lower layers.

use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use tar::EntryType;

use super::budget::Budget;
use super::change::{Content, LayerEntry, with_path};
use super::filter::LayerFilter;
use super::pack::PackedFile;
use super::stream::ReadLimit;
use crate::source::archive::{MAX_PATH, Node};
use crate::source::permissions::Permissions;
use crate::source::{Blob, paths};

/// The limit on one entry's headers, including its long names and extended attributes.
const MAX_HEADER_SIZE: u64 = 1 << 20;

/// Indexes an uncompressed tar by seeking. Its files are read in place later.
pub(super) fn index(blob: &Blob, budget: &Budget) -> io::Result<Vec<LayerEntry<Node>>> {
    let limit = ReadLimit::default();
    let mut tar = tar::Archive::new(limit.wrap(blob.reader()));
    scan(tar.entries_with_seek()?, &limit, budget, |_, entry| {
        blob.slice(entry.raw_file_position(), entry.size()).map(Node::File)
    })
}

/// Reads a tar stream to its end, passing each file through `filter`.
pub(super) fn read_stream(
    mut stream: impl Read,
    filter: &mut LayerFilter,
    budget: &Budget,
) -> io::Result<Vec<LayerEntry<PackedFile>>> {
    let limit = ReadLimit::default();
    let mut tar = tar::Archive::new(limit.wrap(&mut stream));
    let keep = |path: &Path, entry: &mut tar::Entry<_>| filter.add(path, entry.size(), entry);
    let changes = scan(tar.entries()?, &limit, budget, keep)?;
    // The checksum and the digest can be verified only after reading the tar's padding.
    match io::copy(&mut stream.take(16 * MAX_HEADER_SIZE), &mut io::sink())? < 16 * MAX_HEADER_SIZE
    {
        true => Ok(changes),
        false => Err(io::Error::other("too much data follows the end of the tar archive")),
    }
}

fn scan<R: Read, File>(
    mut entries: tar::Entries<R>,
    limit: &ReadLimit,
    budget: &Budget,
    mut store: impl FnMut(&Path, &mut tar::Entry<R>) -> io::Result<File>,
) -> io::Result<Vec<LayerEntry<File>>> {
    let (mut changes, bytes) = (Vec::new(), |path: PathBuf| path.into_os_string().into_vec());
    loop {
        limit.allow(MAX_HEADER_SIZE);
        let mut entry = match entries.next() {
            Some(Ok(entry)) => entry,
            // `umoci insert` ends a layer at the last byte of its last file, with no padding.
            Some(Err(_)) if limit.ended_before_step() => return Ok(changes),
            Some(Err(cause)) => return Err(tar_error(cause)),
            None => return Ok(changes),
        };
        limit.allow(u64::MAX);
        let path = paths::normalise(&Path::new("/").join(check_path_len(&entry.path()?)?));
        let target = check_path_len(&entry.link_name()?.unwrap_or_default())?;
        budget.spend(entry.size(), path.as_os_str().len() + target.as_os_str().len())?;
        let header = entry.header();
        let id = |field: io::Result<u64>| field.ok().and_then(|id| id.try_into().ok()).unwrap_or(0);
        let perms = Permissions {
            owner: id(header.uid()),
            group: id(header.gid()),
            mode: header.mode().map_or(0o755, |mode| mode & 0o7777),
        };
        let content = match header.entry_type() {
            EntryType::XGlobalHeader => continue,
            EntryType::Directory => Content::Folder,
            EntryType::Symlink => Content::Link(bytes(target)),
            EntryType::Link => Content::HardLink(bytes(target)),
            EntryType::Regular | EntryType::Continuous => {
                Content::File(store(&path, &mut entry).map_err(|cause| with_path(&path, cause))?)
            }
            // A sparse file is not contiguous, and no image builder writes one.
            EntryType::GNUSparse => {
                io::copy(&mut entry, &mut io::sink())?;
                Content::Unread(entry.size())
            }
            _ => Content::Other,
        };
        changes.push(LayerEntry { path: bytes(path), perms, content });
    }
}

fn check_path_len(path: &Path) -> io::Result<PathBuf> {
    if path.as_os_str().len() >= MAX_PATH {
        return Err(io::Error::other(format!("a path is past the limit of {MAX_PATH} bytes")));
    }
    Ok(path.to_owned())
}

fn tar_error(cause: io::Error) -> io::Error {
    match cause.kind() {
        io::ErrorKind::FileTooLarge
        | io::ErrorKind::InvalidData
        | io::ErrorKind::ConnectionAborted => cause,
        // Truncate the message, because the parser quotes arbitrary bytes from the input.
        kind => io::Error::new(kind, format!("not a whole tar archive: {:.80}", cause.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::source::Source;
    use crate::source::image::from_layers;

    /// Builds a tar from `name`, `name/`, `name -> symlink` and `name => hard link` entries. Each
    /// file contains its own name.
    fn build_tar(entries: &[&str]) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for entry in entries {
            let (kind, name, target) = match entry.split(' ').collect::<Vec<_>>()[..] {
                [name, "->", target] => (EntryType::Symlink, name, target),
                [name, "=>", target] => (EntryType::Link, name, target),
                _ if entry.ends_with('/') => (EntryType::Directory, *entry, ""),
                _ => (EntryType::Regular, *entry, ""),
            };
            let contents = if kind == EntryType::Regular { name } else { "" };
            let mut header = header(kind, name, contents.len() as u64);
            header.set_link_name_literal(target).unwrap();
            header.set_cksum();
            tar.append(&header, contents.as_bytes()).unwrap();
        }
        tar.into_inner().unwrap()
    }

    /// Builds a header, writing the name directly because `set_path` rejects `..`.
    fn header(kind: EntryType, name: &str, size: u64) -> tar::Header {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        header
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    fn tree(lower: &[&str], upper: &[&str]) -> Source {
        from_layers(&[&build_tar(lower), &gzip(&build_tar(upper))]).unwrap()
    }

    fn names(tree: &Source, folder: &str) -> Vec<String> {
        tree.children(folder).iter().map(|path| paths::file_name(path).into_owned()).collect()
    }

    fn error_message(layer: &[u8]) -> String {
        from_layers(&[layer]).unwrap_err().to_string()
    }

    #[test]
    fn applies_whiteouts_to_lower_layers_only() {
        let lower = ["a/old", "b/old", "b/kept", "c/deep/old"];
        let upper = ["a/new", "a/.wh..wh..opq", "b/.wh.old", "c/new", ".wh.c"];
        let tree = tree(&lower, &upper);
        assert_eq!(["/a", "/b", "/c"].map(|it| names(&tree, it)), [["new"], ["kept"], ["new"]]);
    }

    #[test]
    fn keeps_target_of_symlink_replaced_by_opaque_folder() {
        let tree = tree(&["usr/lib/libc", "lib -> usr/lib"], &["lib/", "lib/.wh..wh..opq"]);
        assert_eq!((names(&tree, "/usr/lib"), names(&tree, "/lib")), (vec!["libc".into()], vec![]));
    }

    #[test]
    fn keeps_hard_link_after_original_is_removed() {
        let tree = tree(&["first", "second => first"], &[".wh.first"]);
        assert_eq!(tree.read_text("/second").unwrap(), "first");
    }

    #[test]
    fn confines_paths_and_symlinks_to_image() {
        let tree = tree(&["../../up", "out -> ../../../etc"], &["out/made"]);
        assert_eq!(names(&tree, "/"), ["etc", "out", "up"]);
        assert_eq!(names(&tree, "/out"), ["made"]);
    }

    #[test]
    fn keeps_whole_text_and_head_of_other_data() {
        let mut tar = tar::Builder::new(Vec::new());
        for (name, byte) in [("cuda.h", b'a'), ("weights", 0)] {
            tar.append(&header(EntryType::Regular, name, 1000), &[byte; 1000][..]).unwrap();
        }
        let tree = from_layers(&[&gzip(&tar.into_inner().unwrap())]).unwrap();
        assert_eq!(tree.read("/cuda.h").unwrap(), [b'a'; 1000]);
        let weights = tree.open(Path::new("/weights")).unwrap();
        assert_eq!((weights.len(), weights.prefix(256).unwrap()), (1000, vec![0; 256]));
        assert!(weights.read_all().unwrap_err().to_string().contains("not kept"));
    }

    #[test]
    fn accepts_missing_padding_but_not_truncated_file() {
        let tar = build_tar(&["name"]);
        for pack in [<[u8]>::to_vec, gzip] {
            let tree = from_layers(&[&pack(&tar[..516])]).unwrap();
            assert_eq!(tree.read_text("/name").unwrap(), "name");
            assert_eq!(
                error_message(&pack(&tar[..515])),
                "layer 1 of 1: /name: the file is cut short"
            );
        }
    }

    #[test]
    fn rejects_wrong_checksum() {
        let mut layer = gzip(&build_tar(&["name"]));
        let checksum = layer.len() - 8;
        layer[checksum] ^= 1;
        assert!(error_message(&layer).contains("damaged"));
    }

    #[test]
    fn rejects_bomb_by_its_header() {
        let file = header(EntryType::Regular, "zeros", 5 << 30);
        assert!(error_message(&gzip(file.as_bytes())).contains("more than 4 GiB"));
        let name = header(EntryType::GNULongName, "././@LongLink", 1 << 30);
        let layer = [&name.as_bytes()[..], &vec![b'a'; 2 << 20]].concat();
        assert!(error_message(&gzip(&layer)).contains("past the limit of 1024 KiB"));
    }
}
