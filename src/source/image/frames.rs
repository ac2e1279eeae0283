//! Reads files that are stored in separately compressed blocks (frames), as in a pack or squashfs.

use std::io;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::source::Blob;
use crate::source::blob::ReadAt;

/// The limit on the decompressed bytes that are cached for each pack or squashfs.
const MAX_CACHED_BYTES: u64 = 32 << 20;

/// Decompresses a frame, given its bytes and its maximum decompressed size.
pub(super) type Decompress = Box<dyn Fn(&[u8], usize) -> io::Result<Vec<u8>> + Send + Sync>;

/// A compressed stream in which frame N starts at the decompressed offset `N * frame_size`.
pub(super) struct Frames {
    file: Blob,
    frames: Vec<Frame>,
    frame_size: u64,
    decompress: Decompress,
    /// A direct-mapped cache of decompressed frames: frame N uses slot N modulo the length.
    cache: Vec<Mutex<Option<CachedFrame>>>,
}

/// A frame's index and its decompressed bytes.
type CachedFrame = (usize, Vec<u8>);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Frame {
    pub offset: u64,
    /// The stored length, which is 0 for a block of zeros.
    pub len: u32,
    pub is_compressed: bool,
}

/// The `len` bytes at `offset` in a file, which are at `position` in the decompressed stream.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Extent {
    pub offset: u64,
    pub len: u64,
    pub position: u64,
}

#[derive(Debug)]
struct FramedFile {
    frames: Arc<Frames>,
    /// The extents, sorted by offset. The bytes between them were not kept.
    extents: Vec<Extent>,
    sha256: Option<[u8; 32]>,
}

impl Frames {
    pub fn new(file: Blob, frames: Vec<Frame>, frame_size: u32, decompress: Decompress) -> Self {
        let frame_size = u64::from(frame_size.max(1));
        let slots = frames.len().clamp(1, (MAX_CACHED_BYTES / frame_size).max(1) as usize);
        let cache = (0..slots).map(|_| Mutex::default()).collect();
        Self { file, frames, frame_size, decompress, cache }
    }

    pub fn file(
        self: &Arc<Self>,
        len: u64,
        extents: Vec<Extent>,
        sha256: Option<[u8; 32]>,
    ) -> Blob {
        Blob::part_of(&Arc::new(FramedFile { frames: Arc::clone(self), extents, sha256 }), 0, len)
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let damaged = || io::Error::new(io::ErrorKind::InvalidData, "its block is damaged");
        let (index, within) = ((position / self.frame_size) as usize, position % self.frame_size);
        let &Frame { offset, len, is_compressed } = self.frames.get(index).ok_or_else(damaged)?;
        let mut slot = self.cache[index % self.cache.len()].lock().map_err(|_| damaged())?;
        let bytes = match &mut *slot {
            Some((cached, bytes)) if *cached == index => bytes,
            slot => {
                let size = self.frame_size as usize;
                let bytes = match self.file.read(offset, len.into())? {
                    _ if len == 0 => vec![0; size],
                    stored if is_compressed => (self.decompress)(&stored, size)?,
                    stored => stored,
                };
                &mut slot.insert((index, bytes)).1
            }
        };
        Some(bytes.read_at(buffer, within)?).filter(|count| *count > 0).ok_or_else(damaged)
    }
}

impl ReadAt for FramedFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        let before = &self.extents[..self.extents.partition_point(|it| it.offset <= offset)];
        let extent = before.last().filter(|it| offset - it.offset < it.len);
        let extent = extent.ok_or_else(|| io::Error::other("that part of it was not kept"))?;
        let within = offset - extent.offset;
        let wanted = (buffer.len() as u64).min(extent.len - within) as usize;
        self.frames.read_at(&mut buffer[..wanted], extent.position.saturating_add(within))
    }

    fn sha256(&self) -> Option<[u8; 32]> {
        self.sha256
    }
}

impl std::fmt::Debug for Frames {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Frames").field("file", &self.file).finish_non_exhaustive()
    }
}
