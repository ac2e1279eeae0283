//! A summary as bytes, and the hash that it is kept under.

use std::io::{self, Read, Write};

use serde::Serialize;

use crate::python::inspect::Summary;

/// Raise it with any change to what a [`Summary`] holds or means, and migrate the older bundles.
pub const FORMAT: u32 = 1;

/// The largest real summaries have about 30 MiB.
const SIZE_LIMIT_LOG: u32 = 29;

pub(super) fn serialise(entry: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_stdvec(entry).map_err(io::Error::other)
}

pub(super) fn deserialise(bytes: &[u8]) -> io::Result<Summary> {
    postcard::from_bytes(bytes).map_err(io::Error::other)
}

/// What `bytes` share with `like` takes almost no room, and is needed to get them back.
pub(super) fn compress(bytes: &[u8], like: &[u8], level: i32) -> io::Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::with_ref_prefix(Vec::new(), level, like)?;
    encoder.include_checksum(true)?;
    encoder.set_pledged_src_size(Some(bytes.len() as u64))?;
    if !like.is_empty() {
        encoder.long_distance_matching(true)?;
        encoder.window_log(((bytes.len() + like.len()).ilog2() + 1).clamp(10, SIZE_LIMIT_LOG))?;
    }
    encoder.write_all(bytes)?;
    encoder.finish()
}

pub(super) fn decompress(frame: &[u8], like: &[u8]) -> io::Result<Vec<u8>> {
    let size = zstd::zstd_safe::get_frame_content_size(frame).ok().flatten();
    let size = size.filter(|size| size >> SIZE_LIMIT_LOG == 0).ok_or(io::ErrorKind::InvalidData)?;
    let mut decoder = zstd::Decoder::with_ref_prefix(frame, like)?.single_frame();
    decoder.window_log_max(SIZE_LIMIT_LOG)?;
    let mut bytes = Vec::with_capacity(size as usize);
    decoder.read_to_end(&mut bytes)?;
    Ok(bytes)
}
