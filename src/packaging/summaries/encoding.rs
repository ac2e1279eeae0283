//! Serialises and compresses summaries.

use std::io::{self, Read, Write};

use serde::Serialize;

use crate::python::inspect::Summary;

/// Increase this with any change to what a [`Summary`] holds or means, and migrate older bundles.
pub const FORMAT: u32 = 2;

/// The base-2 logarithm of the size limit, 512 MiB. The largest real summaries are about 60 MiB.
const MAX_SIZE_LOG: u32 = 29;

pub(super) fn serialise(entry: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_stdvec(entry).map_err(io::Error::other)
}

pub(super) fn deserialise(bytes: &[u8]) -> io::Result<Summary> {
    postcard::from_bytes(bytes).map_err(io::Error::other)
}

/// Compresses `bytes` against a similar `base`, which is needed again to decompress them.
pub(super) fn compress(bytes: &[u8], base: &[u8], level: i32) -> io::Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::with_ref_prefix(Vec::new(), level, base)?;
    encoder.include_checksum(true)?;
    encoder.set_pledged_src_size(Some(bytes.len() as u64))?;
    if !base.is_empty() {
        encoder.long_distance_matching(true)?;
        encoder.window_log(((bytes.len() + base.len()).ilog2() + 1).clamp(10, MAX_SIZE_LOG))?;
    }
    encoder.write_all(bytes)?;
    encoder.finish()
}

pub(super) fn decompress(frame: &[u8], base: &[u8]) -> io::Result<Vec<u8>> {
    let size = zstd::zstd_safe::get_frame_content_size(frame).ok().flatten();
    let size = size.filter(|size| size >> MAX_SIZE_LOG == 0).ok_or(io::ErrorKind::InvalidData)?;
    let mut decoder = zstd::Decoder::with_ref_prefix(frame, base)?.single_frame();
    decoder.window_log_max(MAX_SIZE_LOG)?;
    let mut bytes = Vec::with_capacity(size as usize);
    decoder.read_to_end(&mut bytes)?;
    Ok(bytes)
}
