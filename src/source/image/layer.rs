//! One layer: a tar of changes to the tree beneath it.

use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use tar::EntryType;

use super::budget::Budget;
use super::change::{Change, Content, about};
use super::pack::Kept;
use super::sieve::Sieve;
use super::stream::Meter;
use crate::source::archive::{MAX_PATH, Node};
use crate::source::rights::Rights;
use crate::source::{Blob, paths};

/// For one entry's long names and extended attributes together.
const HEADER_LIMIT: u64 = 1 << 20;

/// A plain tar is indexed by seeking, and its files are read in place later.
pub(super) fn index(blob: &Blob, budget: &Budget) -> io::Result<Vec<Change<Node>>> {
    let meter = Meter::default();
    let mut tar = tar::Archive::new(meter.wrap(blob.reader()));
    scan(tar.entries_with_seek()?, &meter, budget, |_, entry| {
        blob.slice(entry.raw_file_position(), entry.size()).map(Node::File)
    })
}

/// Reads a tar that can be read only once, to its end.
pub(super) fn sift(
    mut stream: impl Read,
    sieve: &mut Sieve,
    budget: &Budget,
) -> io::Result<Vec<Change<Kept>>> {
    let meter = Meter::default();
    let mut tar = tar::Archive::new(meter.wrap(&mut stream));
    let changes =
        scan(tar.entries()?, &meter, budget, |path, entry| sieve.add(path, entry.size(), entry))?;
    // The checksum and the digest are known only after the tar's padding.
    match io::copy(&mut stream.take(16 * HEADER_LIMIT), &mut io::sink())? < 16 * HEADER_LIMIT {
        true => Ok(changes),
        false => Err(io::Error::other("it goes on long after the end of its tar")),
    }
}

fn scan<R: Read, File>(
    mut entries: tar::Entries<R>,
    meter: &Meter,
    budget: &Budget,
    mut store: impl FnMut(&Path, &mut tar::Entry<R>) -> io::Result<File>,
) -> io::Result<Vec<Change<File>>> {
    let (mut changes, bytes) = (Vec::new(), |path: PathBuf| path.into_os_string().into_vec());
    loop {
        meter.allow(HEADER_LIMIT);
        let mut entry = match entries.next() {
            Some(Ok(entry)) => entry,
            // `umoci insert` ends a layer at the last byte of its last file, with no padding.
            Some(Err(_)) if meter.found_nothing() => return Ok(changes),
            Some(Err(cause)) => return Err(unreadable(cause)),
            None => return Ok(changes),
        };
        meter.allow(u64::MAX);
        let path = paths::tidy(&Path::new("/").join(bounded(&entry.path()?)?));
        let target = bounded(&entry.link_name()?.unwrap_or_default())?;
        budget.spend(entry.size(), path.as_os_str().len() + target.as_os_str().len())?;
        let header = entry.header();
        let id = |field: io::Result<u64>| field.ok().and_then(|id| id.try_into().ok()).unwrap_or(0);
        let rights = Rights {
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
                Content::File(store(&path, &mut entry).map_err(|cause| about(&path, cause))?)
            }
            // Its bytes are not in one piece, and no image builder writes one.
            EntryType::GNUSparse => {
                io::copy(&mut entry, &mut io::sink())?;
                Content::Unread(entry.size())
            }
            _ => Content::Other,
        };
        changes.push(Change { path: bytes(path), rights, content });
    }
}

fn bounded(path: &Path) -> io::Result<PathBuf> {
    if path.as_os_str().len() >= MAX_PATH {
        return Err(io::Error::other(format!("a path is past the limit of {MAX_PATH} bytes")));
    }
    Ok(path.to_owned())
}

fn unreadable(cause: io::Error) -> io::Error {
    match cause.kind() {
        io::ErrorKind::FileTooLarge
        | io::ErrorKind::InvalidData
        | io::ErrorKind::ConnectionAborted => cause,
        // The parser quotes the bytes that it could not read, which may be anything.
        kind => io::Error::new(kind, format!("not a whole tar archive: {:.80}", cause.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::source::Source;
    use crate::source::image::from_layers;

    /// Entries are `name`, `name/`, `name -> link` or `name => hard link`. A file holds its name.
    fn tar_of(entries: &[&str]) -> Vec<u8> {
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

    /// The name is written past the builder, which refuses `..`.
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
        from_layers(&[&tar_of(lower), &gzip(&tar_of(upper))]).unwrap()
    }

    fn names(tree: &Source, folder: &str) -> Vec<String> {
        tree.children(folder).iter().map(|path| paths::file_name(path).into_owned()).collect()
    }

    fn refusal(layer: &[u8]) -> String {
        from_layers(&[layer]).unwrap_err().to_string()
    }

    #[test]
    fn whiteouts_hide_only_what_lower_layers_hold() {
        let lower = ["a/old", "b/old", "b/kept", "c/deep/old"];
        let upper = ["a/new", "a/.wh..wh..opq", "b/.wh.old", "c/new", ".wh.c"];
        let tree = tree(&lower, &upper);
        assert_eq!(["/a", "/b", "/c"].map(|it| names(&tree, it)), [["new"], ["kept"], ["new"]]);
    }

    #[test]
    fn an_opaque_folder_over_a_link_leaves_the_links_target_alone() {
        let tree = tree(&["usr/lib/libc", "lib -> usr/lib"], &["lib/", "lib/.wh..wh..opq"]);
        assert_eq!((names(&tree, "/usr/lib"), names(&tree, "/lib")), (vec!["libc".into()], vec![]));
    }

    #[test]
    fn a_hard_link_outlives_its_first_name() {
        let tree = tree(&["first", "second => first"], &[".wh.first"]);
        assert_eq!(tree.read_text("/second").unwrap(), "first");
    }

    #[test]
    fn no_name_or_link_leads_out_of_the_image() {
        let tree = tree(&["../../up", "out -> ../../../etc"], &["out/made"]);
        assert_eq!(names(&tree, "/"), ["etc", "out", "up"]);
        assert_eq!(names(&tree, "/out"), ["made"]);
    }

    #[test]
    fn text_is_kept_whole_and_other_data_by_its_head() {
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
    fn padding_may_be_missing_but_no_byte_of_a_file() {
        let tar = tar_of(&["name"]);
        for pack in [<[u8]>::to_vec, gzip] {
            let tree = from_layers(&[&pack(&tar[..516])]).unwrap();
            assert_eq!(tree.read_text("/name").unwrap(), "name");
            assert_eq!(refusal(&pack(&tar[..515])), "layer 1 of 1: /name: the file is cut short");
        }
    }

    #[test]
    fn a_wrong_checksum_is_noticed() {
        let mut layer = gzip(&tar_of(&["name"]));
        let checksum = layer.len() - 8;
        layer[checksum] ^= 1;
        assert!(refusal(&layer).contains("damaged"));
    }

    #[test]
    fn a_bomb_is_refused_by_its_header() {
        let file = header(EntryType::Regular, "zeros", 5 << 30);
        assert!(refusal(&gzip(file.as_bytes())).contains("more than 4 GiB"));
        let name = header(EntryType::GNULongName, "././@LongLink", 1 << 30);
        let layer = [&name.as_bytes()[..], &vec![b'a'; 2 << 20]].concat();
        assert!(refusal(&gzip(&layer)).contains("past the limit of 1024 KiB"));
    }
}
