//! What is kept of a layer, in one file: frames of zstd, then its index, then that index's length,
//! and last a checksum of all of those and of the layer's digest.

use std::fs::File;
use std::io::{self, Read, Write};

use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN};
use serde::{Deserialize, Serialize};

use super::change::Change;
use super::digest::Digest;
use super::frames::{Extent, Frame, Frames};
use super::spool::{PIECE, no_room};
use crate::source::Blob;
use crate::source::archive::Node;

const FRAME_SIZE: u32 = 128 << 10;
const CHECKSUM_LEN: u64 = SHA256_OUTPUT_LEN as u64;
const FASTEST: i32 = 1;
/// The index of the largest real layers has about 30 MiB.
const INDEX_LIMIT: u64 = 1 << 30;

/// A file in a pack.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Kept {
    pub len: u64,
    pub extents: Vec<Extent>,
    pub sha256: Option<[u8; 32]>,
}

pub(super) struct PackWriter<'a> {
    file: &'a File,
    compressor: zstd::bulk::Compressor<'static>,
    frames: Vec<Frame>,
    written: u64,
    checksum: Context,
    /// The start of the next frame.
    pending: Vec<u8>,
}

impl<'a> PackWriter<'a> {
    pub fn new(file: &'a File, layer: Option<&Digest>) -> io::Result<Self> {
        Ok(Self {
            file,
            compressor: zstd::bulk::Compressor::new(FASTEST)?,
            frames: Vec::new(),
            written: 0,
            checksum: start_checksum(layer),
            pending: Vec::new(),
        })
    }

    /// Keeps bytes that lie at `offset` in their file.
    pub fn add(&mut self, offset: u64, mut bytes: &[u8]) -> io::Result<Extent> {
        let position = self.frames.len() as u64 * u64::from(FRAME_SIZE) + self.pending.len() as u64;
        let extent = Extent { offset, len: bytes.len() as u64, position };
        while !bytes.is_empty() {
            let room = FRAME_SIZE as usize - self.pending.len();
            (&mut bytes).take(room as u64).read_to_end(&mut self.pending)?;
            if self.pending.len() == FRAME_SIZE as usize {
                self.end_frame()?;
            }
        }
        Ok(extent)
    }

    pub fn finish(mut self, changes: &[Change<Kept>]) -> io::Result<()> {
        self.end_frame()?;
        let index = postcard::to_stdvec(&(&self.frames, changes)).map_err(io::Error::other)?;
        let index = self.compressor.compress(&index)?;
        self.write(&index)?;
        self.write(&(index.len() as u64).to_le_bytes())?;
        self.file.write_all(self.checksum.finish().as_ref()).map_err(no_room)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum.update(bytes);
        self.written += bytes.len() as u64;
        self.file.write_all(bytes).map_err(no_room)
    }

    fn end_frame(&mut self) -> io::Result<()> {
        let frame = self.compressor.compress(&self.pending)?;
        self.frames.push(Frame {
            offset: self.written,
            len: frame.len() as u32,
            is_compressed: true,
        });
        self.pending.clear();
        self.write(&frame)
    }
}

/// Starts with the layer's digest, so that one layer's pack cannot pass for another's.
fn start_checksum(layer: Option<&Digest>) -> Context {
    let mut checksum = Context::new(&SHA256);
    checksum.update(layer.map(Digest::to_string).unwrap_or_default().as_bytes());
    checksum
}

/// Reads every byte. Damage that only showed when a check read a file would count against the image.
pub(super) fn verify(pack: &Blob, layer: Option<&Digest>) -> io::Result<()> {
    let end = pack.len().saturating_sub(CHECKSUM_LEN);
    let mut checksum = start_checksum(layer);
    for offset in (0..end).step_by(PIECE as usize) {
        checksum.update(&pack.read(offset, PIECE.min(end - offset))?);
    }
    match checksum.finish().as_ref() == pack.read(end, CHECKSUM_LEN)? {
        true => Ok(()),
        false => Err(io::Error::new(io::ErrorKind::InvalidData, "its checksum is wrong")),
    }
}

pub(super) fn open(pack: Blob) -> io::Result<Vec<Change<Node>>> {
    let end = pack.len().saturating_sub(8 + CHECKSUM_LEN);
    let len = u64::from_le_bytes(pack.read(end, 8)?.try_into().unwrap_or_default());
    let mut index = Vec::new();
    zstd::Decoder::new(pack.slice(end.saturating_sub(len), len)?.reader())?
        .take(INDEX_LIMIT)
        .read_to_end(&mut index)?;
    let (frames, changes): (Vec<Frame>, Vec<Change<Kept>>) =
        postcard::from_bytes(&index).map_err(io::Error::other)?;
    let frames = Frames::new(pack, frames, FRAME_SIZE, Box::new(zstd::bulk::decompress));
    let node = |Kept { len, extents, sha256 }| Node::File(frames.file(len, extents, sha256));
    Ok(changes.into_iter().map(|change| change.map(node)).collect())
}
