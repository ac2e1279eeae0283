//! Keeps of each file in a layer only what a check may read. Of a library that is its tables.
//!
//! A file's name never makes it count for less, since a link may give it any other name.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use itertools::Itertools;
use ring::digest::{Context, SHA256};

use super::pack::{Kept, PackWriter};
use super::spool::{self, no_room};
use crate::source::blob::Store;
use crate::source::{Blob, HEAD_LEN, WHOLE_FILE_LIMIT, paths};

/// A larger library goes through a temporary file.
const IN_MEMORY: u64 = 8 << 20;
/// A gap that is shorter is kept, since a further extent would take as much room.
const LEAST_GAP: u64 = 32;

/// How the files start that are read whole although they hold a NUL: the loader's cache in its two
/// formats, and a script with a payload.
const READ_WHOLE: [&[u8]; 3] = [b"glibc-ld.so.cache", b"ld.so-1.7.0", b"#!"];

/// Makes every read of a binary that a check could make later. What it reads of `kept` is kept, and
/// `probe` is the same file, for finding out what to read.
pub type ReadFacts = fn(name: &str, kept: &Blob, probe: &Blob);

pub(super) struct Sieve<'a> {
    pub pack: PackWriter<'a>,
    read_facts: ReadFacts,
    buffer: Vec<u8>,
    /// Holds one large library at a time.
    scratch: Option<Arc<File>>,
}

/// Notes what is read of a blob.
#[derive(Debug)]
struct Watched {
    blob: Blob,
    ranges: Mutex<Vec<Range<u64>>>,
}

impl<'a> Sieve<'a> {
    pub fn new(pack: PackWriter<'a>, read_facts: ReadFacts) -> Self {
        Self { pack, read_facts, buffer: Vec::new(), scratch: None }
    }

    /// Reads all `len` bytes of a file.
    pub fn add(&mut self, path: &Path, len: u64, mut file: impl Read) -> io::Result<Kept> {
        let name = paths::file_name(path);
        spool::fill(&mut self.buffer, &mut file, len.min(IN_MEMORY))?;
        if self.buffer.starts_with(b"\x7fELF") {
            return self.add_binary(&name, len, file);
        }
        let is_whole = len <= WHOLE_FILE_LIMIT && may_be_read(&self.buffer);
        let mut extents = Vec::new();
        if !is_whole {
            extents.push(self.pack.add(0, &self.buffer[..len.min(HEAD_LEN) as usize])?);
        }
        // `--verify-hashes` asks for the hash of a library even if it is no ELF file.
        let mut hasher = paths::is_shared_object(name.as_bytes()).then(|| Context::new(&SHA256));
        self.each_piece(len, file, |pack, offset, bytes| {
            hasher.iter_mut().for_each(|hasher| hasher.update(bytes));
            extents.extend(is_whole.then(|| pack.add(offset, bytes)).transpose()?);
            Ok(())
        })?;
        Ok(Kept {
            len,
            extents,
            sha256: hasher.and_then(|it| it.finish().as_ref().try_into().ok()),
        })
    }

    fn add_binary(&mut self, name: &str, len: u64, file: impl Read) -> io::Result<Kept> {
        let mut hasher = Context::new(&SHA256);
        let blob = if len <= IN_MEMORY {
            hasher.update(&self.buffer);
            Blob::from_bytes(&self.buffer)
        } else {
            let scratch = self.scratch.take().map_or_else(|| spool::file().map(Arc::new), Ok)?;
            self.each_piece(len, file, |_, offset, bytes| {
                hasher.update(bytes);
                scratch.write_all_at(bytes, offset).map_err(no_room)
            })?;
            Blob::part_of(self.scratch.insert(scratch), 0, len)
        };
        let watched = Arc::new(Watched { blob, ranges: Mutex::default() });
        let kept = Blob::part_of(&watched, 0, len);
        kept.read_up_to(0, HEAD_LEN)?;
        (self.read_facts)(name, &kept, &watched.blob);
        let ranges = watched.ranges.lock().map(|it| it.clone()).unwrap_or_default();
        let ranges =
            ranges.into_iter().filter(|it| !it.is_empty()).sorted_by_key(|it| it.start).coalesce(
                |a, b| {
                    if b.start <= a.end + LEAST_GAP {
                        Ok(a.start..a.end.max(b.end))
                    } else {
                        Err((a, b))
                    }
                },
            );
        let keep = |range: Range<u64>| {
            self.pack.add(range.start, &watched.blob.read(range.start, range.end - range.start)?)
        };
        Ok(Kept {
            len,
            extents: ranges.map(keep).try_collect()?,
            sha256: hasher.finish().as_ref().try_into().ok(),
        })
    }

    /// Starts with what the buffer holds.
    fn each_piece(
        &mut self,
        len: u64,
        mut file: impl Read,
        mut take: impl FnMut(&mut PackWriter, u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut offset = 0;
        while !self.buffer.is_empty() {
            take(&mut self.pack, offset, &self.buffer)?;
            offset += self.buffer.len() as u64;
            spool::fill(&mut self.buffer, &mut file, (len - offset).min(spool::PIECE))?;
        }
        Ok(())
    }
}

impl Store for Watched {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let count = self.blob.read_at(buffer, offset)?;
        self.ranges.lock().iter_mut().for_each(|ranges| ranges.push(offset..offset + count as u64));
        Ok(count)
    }
}

/// `start` is the file's first bytes.
fn may_be_read(start: &[u8]) -> bool {
    let is_text = !start[..start.len().min(1024)].contains(&0);
    is_text || READ_WHOLE.iter().any(|magic| start.starts_with(magic))
}
