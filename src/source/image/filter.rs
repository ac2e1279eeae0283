//! Keeps only the parts of a layer's files that a check can read, such as a library's ELF tables.
//!
//! A file's name never reduces what is kept, since a link may give the file any other name.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use itertools::Itertools;
use ring::digest::{Context, SHA256};

use super::pack::{PackWriter, PackedFile};
use super::temp_file::{self, write_error};
use crate::source::blob::ReadAt;
use crate::source::{Blob, HEAD_LEN, MAX_FILE_SIZE, paths};

/// A library above this size is copied to a temporary file.
const MAX_BUFFERED: u64 = 8 << 20;
/// Gaps up to this length are kept, since another extent would take as much space.
const MAX_GAP: u64 = 32;

/// The magic bytes of files that are kept whole although they contain a NUL: both formats of
/// `ld.so.cache`, and a script with a binary payload.
const KEEP_WHOLE_MAGIC: [&[u8]; 3] = [b"glibc-ld.so.cache", b"ld.so-1.7.0", b"#!"];

/// Performs every read of a binary that a check could make later. The bytes read through `kept` are
/// stored. `probe` is the same file, for reads that only decide what to keep.
pub type ReadFacts = fn(name: &str, kept: &Blob, probe: &Blob);

pub(super) struct LayerFilter<'a> {
    pub pack: PackWriter<'a>,
    read_facts: ReadFacts,
    buffer: Vec<u8>,
    /// A temporary file that holds one large library at a time.
    spill_file: Option<Arc<File>>,
}

/// A blob that records the ranges that are read from it.
#[derive(Debug)]
struct RecordingBlob {
    blob: Blob,
    ranges: Mutex<Vec<Range<u64>>>,
}

impl<'a> LayerFilter<'a> {
    pub fn new(pack: PackWriter<'a>, read_facts: ReadFacts) -> Self {
        Self { pack, read_facts, buffer: Vec::new(), spill_file: None }
    }

    /// Reads all `len` bytes of a file, and adds the parts to keep to the pack.
    pub fn add(&mut self, path: &Path, len: u64, mut file: impl Read) -> io::Result<PackedFile> {
        let name = paths::file_name(path);
        temp_file::fill(&mut self.buffer, &mut file, len.min(MAX_BUFFERED))?;
        if self.buffer.starts_with(b"\x7fELF") {
            return self.add_binary(&name, len, file);
        }
        let is_whole = len <= MAX_FILE_SIZE && should_keep_whole(&self.buffer);
        let mut extents = Vec::new();
        if !is_whole {
            extents.push(self.pack.add(0, &self.buffer[..len.min(HEAD_LEN) as usize])?);
        }
        // `--verify-hashes` needs the hash of a library even if it is not an ELF file.
        let mut hasher = paths::is_shared_object(name.as_bytes()).then(|| Context::new(&SHA256));
        self.for_each_chunk(len, file, |pack, offset, bytes| {
            hasher.iter_mut().for_each(|hasher| hasher.update(bytes));
            extents.extend(is_whole.then(|| pack.add(offset, bytes)).transpose()?);
            Ok(())
        })?;
        let sha256 = hasher.and_then(|it| it.finish().as_ref().try_into().ok());
        Ok(PackedFile { len, extents, sha256 })
    }

    fn add_binary(&mut self, name: &str, len: u64, file: impl Read) -> io::Result<PackedFile> {
        let mut hasher = Context::new(&SHA256);
        let blob = if len <= MAX_BUFFERED {
            hasher.update(&self.buffer);
            Blob::from_bytes(&self.buffer)
        } else {
            let spill_file =
                self.spill_file.take().map_or_else(|| temp_file::file().map(Arc::new), Ok)?;
            self.for_each_chunk(len, file, |_, offset, bytes| {
                hasher.update(bytes);
                spill_file.write_all_at(bytes, offset).map_err(write_error)
            })?;
            Blob::part_of(self.spill_file.insert(spill_file), 0, len)
        };
        let recorder = Arc::new(RecordingBlob { blob, ranges: Mutex::default() });
        let kept = Blob::part_of(&recorder, 0, len);
        kept.read_up_to(0, HEAD_LEN)?;
        (self.read_facts)(name, &kept, &recorder.blob);
        let ranges = recorder.ranges.lock().map(|it| it.clone()).unwrap_or_default();
        let ranges = ranges.into_iter().filter(|it| !it.is_empty()).sorted_by_key(|it| it.start);
        let merge = |a: Range<u64>, b: Range<u64>| {
            if b.start <= a.end + MAX_GAP { Ok(a.start..a.end.max(b.end)) } else { Err((a, b)) }
        };
        let keep = |range: Range<u64>| {
            self.pack.add(range.start, &recorder.blob.read(range.start, range.end - range.start)?)
        };
        let extents = ranges.coalesce(merge).map(keep).try_collect()?;
        Ok(PackedFile { len, extents, sha256: hasher.finish().as_ref().try_into().ok() })
    }

    /// Calls `visit` with each chunk of the file and its offset, starting with the buffered chunk.
    fn for_each_chunk(
        &mut self,
        len: u64,
        mut file: impl Read,
        mut visit: impl FnMut(&mut PackWriter, u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut offset = 0;
        while !self.buffer.is_empty() {
            visit(&mut self.pack, offset, &self.buffer)?;
            offset += self.buffer.len() as u64;
            temp_file::fill(
                &mut self.buffer,
                &mut file,
                (len - offset).min(temp_file::CHUNK_SIZE),
            )?;
        }
        Ok(())
    }
}

impl ReadAt for RecordingBlob {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let count = self.blob.read_at(buffer, offset)?;
        self.ranges.lock().iter_mut().for_each(|ranges| ranges.push(offset..offset + count as u64));
        Ok(count)
    }
}

/// Returns whether a check may read all of a file that begins with `start`.
fn should_keep_whole(start: &[u8]) -> bool {
    let is_text = !start[..start.len().min(1024)].contains(&0);
    is_text || KEEP_WHOLE_MAGIC.iter().any(|magic| start.starts_with(magic))
}
