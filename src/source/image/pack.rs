//! A *pack* is a file with the parts of a layer that checks can read. It holds zstd frames, an
//! index, the index's length, and a checksum of the layer's digest and of all the preceding bytes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;

use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN};
use serde::{Deserialize, Serialize};

use super::change::LayerEntry;
use super::digest::Digest;
use super::frames::{Extent, Frame, Frames};
use super::temp_file::{CHUNK_SIZE, write_error};
use crate::source::Blob;
use crate::source::archive::Node;

const FRAME_SIZE: u32 = 128 << 10;
const CHECKSUM_LEN: u64 = SHA256_OUTPUT_LEN as u64;
const ZSTD_LEVEL: i32 = 1;
/// The largest real layers have an index of about 30 MiB.
const MAX_INDEX_SIZE: u64 = 1 << 30;

/// A file in a pack.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct PackedFile {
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
    /// The uncompressed bytes of the unfinished frame.
    pending: Vec<u8>,
}

impl<'a> PackWriter<'a> {
    pub fn new(file: &'a File, layer: Option<&Digest>) -> io::Result<Self> {
        Ok(Self {
            file,
            compressor: zstd::bulk::Compressor::new(ZSTD_LEVEL)?,
            frames: Vec::new(),
            written: 0,
            checksum: start_checksum(layer),
            pending: Vec::new(),
        })
    }

    /// Appends `bytes`, which start at `offset` in their file.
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

    pub fn finish(mut self, changes: &[LayerEntry<PackedFile>]) -> io::Result<()> {
        self.end_frame()?;
        let index = postcard::to_stdvec(&(&self.frames, changes)).map_err(io::Error::other)?;
        let index = self.compressor.compress(&index)?;
        self.write(&index)?;
        self.write(&(index.len() as u64).to_le_bytes())?;
        self.file.write_all(self.checksum.finish().as_ref()).map_err(write_error)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum.update(bytes);
        self.written += bytes.len() as u64;
        self.file.write_all(bytes).map_err(write_error)
    }

    fn end_frame(&mut self) -> io::Result<()> {
        let frame = self.compressor.compress(&self.pending)?;
        let len = frame.len() as u32;
        self.frames.push(Frame { offset: self.written, len, is_compressed: true });
        self.pending.clear();
        self.write(&frame)
    }
}

/// Seeds the checksum with the layer's digest, so that a pack is valid for only one layer.
fn start_checksum(layer: Option<&Digest>) -> Context {
    let mut checksum = Context::new(&SHA256);
    checksum.update(layer.map(Digest::to_string).unwrap_or_default().as_bytes());
    checksum
}

/// Verifies the whole pack up front, since damage found later would be blamed on the image.
pub(super) fn verify(pack: &Blob, layer: Option<&Digest>) -> io::Result<()> {
    let end = pack.len().saturating_sub(CHECKSUM_LEN);
    let mut checksum = start_checksum(layer);
    for offset in (0..end).step_by(CHUNK_SIZE as usize) {
        checksum.update(&pack.read(offset, CHUNK_SIZE.min(end - offset))?);
    }
    match checksum.finish().as_ref() == pack.read(end, CHECKSUM_LEN)? {
        true => Ok(()),
        false => Err(io::Error::new(io::ErrorKind::InvalidData, "its checksum is wrong")),
    }
}

pub(super) fn open(pack: Blob) -> io::Result<Vec<LayerEntry<Node>>> {
    let end = pack.len().saturating_sub(8 + CHECKSUM_LEN);
    let len = u64::from_le_bytes(pack.read(end, 8)?.try_into().unwrap_or_default());
    let mut index = Vec::new();
    zstd::Decoder::new(pack.slice(end.saturating_sub(len), len)?.reader())?
        .take(MAX_INDEX_SIZE)
        .read_to_end(&mut index)?;
    let (frames, changes): (Vec<Frame>, Vec<LayerEntry<PackedFile>>) =
        postcard::from_bytes(&index).map_err(io::Error::other)?;
    let frames = Arc::new(Frames::new(pack, frames, FRAME_SIZE, Box::new(zstd::bulk::decompress)));
    let node = |PackedFile { len, extents, sha256 }| Node::File(frames.file(len, extents, sha256));
    Ok(changes.into_iter().map(|change| change.map(node)).collect())
}
