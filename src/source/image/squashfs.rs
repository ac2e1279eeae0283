//! Reads a squashfs, alone or inside Apptainer's SIF. Files are read in place, a block at a time.

use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use backhand::compression::{CompressionAction, Compressor};
use backhand::kind::Kind;
use backhand::{
    BackhandError, FilesystemCompressor, FilesystemReader, InnerNode, SquashfsFileReader,
    SuperBlock,
};
use scroll::{LE, Pread};

use super::budget::Budget;
use super::change::{self, Content, LayerEntry};
use super::frames::{Extent, Frame, Frames};
use crate::source::Blob;
use crate::source::archive::{Archive, Node};
use crate::source::permissions::Permissions;

/// The maximum size of a block of inodes or folder entries.
const MAX_METADATA_BLOCK: usize = 8 << 10;

/// Replaces backhand's codecs, which would add a second zstd, a C library and an LZO under the GPL.
struct Codecs;

/// Returns the squashfs in `file`, or `None` if the file is neither a squashfs nor a SIF.
pub(super) fn find(file: &Blob) -> io::Result<Option<Blob>> {
    let start = file.read_up_to(0, 128)?;
    if start.get(32..41) != Some(b"SIF_MAGIC") {
        return Ok(start.starts_with(b"hsqs").then(|| file.clone()));
    }
    const DESCRIPTOR_LEN: u64 = 585;
    const PARTITION: u32 = 0x4004;
    const SYSTEM_SQUASHFS: (u32, u32) = (1, 2);
    let field = |bytes: &[u8], at| {
        bytes.pread_with::<u64>(at, LE).map_err(|_| io::Error::other("the SIF is cut short"))
    };
    // The header has the number of descriptors at offset 88, and their position at offset 96.
    let table = file.read(field(&start, 96)?, field(&start, 88)?.min(1024) * DESCRIPTOR_LEN)?;
    let number = |descriptor: &[u8], at| descriptor.pread_with::<u32>(at, LE).unwrap_or(0);
    let is_used_partition = |it: &&[u8]| number(it, 0) == PARTITION && it[4] != 0;
    let partitions: Vec<_> =
        table.chunks_exact(DESCRIPTOR_LEN as usize).filter(is_used_partition).collect();
    // A descriptor has the data's offset at 17 and size at 25, and the two types at 201 and 205.
    match partitions[..] {
        [only] if (number(only, 201), number(only, 205)) == SYSTEM_SQUASHFS => {
            file.slice(field(only, 17)?, field(only, 25)?).map(Some)
        }
        _ => Err(io::Error::other(
            "the SIF is not one plain squashfs: it is encrypted, has an overlay, or is in OCI \
             mode; unpack it with `apptainer build --sandbox`, and check the folder with \
             `stackcheck env --root`",
        )),
    }
}

pub(super) fn read(file: &Blob) -> io::Result<Archive> {
    let damaged =
        |cause| io::Error::other(format!("its squashfs is damaged or cut short ({cause})"));
    let (reader, kind) = (BufReader::new(file.reader()), Kind::new_v4(&Codecs));
    let system =
        FilesystemReader::from_reader_with_offset_and_kind(reader, 0, kind).map_err(damaged)?;
    let (block_size, budget) = (u64::from(system.block_size), Budget::for_stored_size(file.len()));
    // The fragment blocks, which small files share, come first.
    let frame = |offset, size: &backhand::DataSize| Frame {
        offset,
        len: size.size(),
        is_compressed: !size.uncompressed(),
    };
    let mut frames: Vec<_> =
        system.fragments.iter().flatten().map(|it| frame(it.start, &it.size)).collect();
    let mut locate = |file: &SquashfsFileReader| {
        let (len, position) = (file.file_len() as u64, frames.len() as u64 * block_size);
        let mut offset = file.blocks_start();
        for size in file.block_sizes() {
            frames.push(frame(offset, size));
            offset = offset.saturating_add(size.size().into());
        }
        let in_blocks = len.min(file.block_sizes().len() as u64 * block_size);
        let tail = Extent {
            offset: in_blocks,
            len: len - in_blocks,
            position: file.frag_index() as u64 * block_size + u64::from(file.block_offset()),
        };
        let extents = [Extent { offset: 0, len: in_blocks, position }, tail];
        (len, extents.into_iter().filter(|it| it.len > 0).collect())
    };
    let mut changes = Vec::new();
    for node in system.files() {
        let path = node.fullpath.as_os_str().as_bytes().to_owned();
        budget.spend(0, path.len())?;
        let content = match &node.inner {
            InnerNode::File(file) => Content::File(locate(file)),
            InnerNode::Dir(_) => Content::Folder,
            InnerNode::Symlink(it) => Content::Link(it.link.as_os_str().as_bytes().to_owned()),
            _ => Content::Other,
        };
        let header = &node.header;
        let perms =
            Permissions { owner: header.uid, group: header.gid, mode: header.permissions.into() };
        changes.push(LayerEntry { path, perms, content });
    }
    let compressor = file.read(20, 1)?[0];
    let decompress = Box::new(move |bytes: &[u8], limit| decompress(compressor, bytes, limit));
    let frames = Arc::new(Frames::new(file.clone(), frames, system.block_size, decompress));
    let mut tree = Archive::default();
    for change in changes {
        let entry = change.map(|(len, extents)| Node::File(frames.file(len, extents, None)));
        change::add(entry, &mut tree)?;
    }
    Ok(tree)
}

/// Decompresses a block. `id` is the compressor's ID in the superblock.
fn decompress(id: u8, bytes: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    let from_stream = |decoder: &mut dyn Read| {
        let mut block = Vec::with_capacity(limit);
        decoder.take(limit as u64).read_to_end(&mut block).map(|_| block)
    };
    match id {
        1 => from_stream(&mut flate2::bufread::ZlibDecoder::new(bytes)),
        // LZO is rare elsewhere, but it is enroot's default.
        3 => lzo::decompress(bytes, limit).map_err(|why| io::Error::other(why.to_string())),
        4 => from_stream(&mut lzma_rust2::XzReader::new(bytes, false)),
        5 => lz4_flex::block::decompress(bytes, limit).map_err(io::Error::other),
        6 => zstd::bulk::decompress(bytes, limit),
        _ => Err(io::Error::other("only gzip, lzo, xz, lz4 and zstd are read")),
    }
}

impl CompressionAction for Codecs {
    type Error = BackhandError;
    type Compressor = Compressor;
    type FilesystemCompressor = FilesystemCompressor;
    type SuperBlock = SuperBlock;

    fn decompress(
        &self,
        bytes: &[u8],
        out: &mut Vec<u8>,
        compressor: Compressor,
    ) -> Result<(), BackhandError> {
        *out = decompress(compressor as u8, bytes, MAX_METADATA_BLOCK)?;
        Ok(())
    }

    fn compress(
        &self,
        _: &[u8],
        _: FilesystemCompressor,
        _: u32,
    ) -> Result<Vec<u8>, BackhandError> {
        Err(io::Error::from(io::ErrorKind::Unsupported).into())
    }
}
