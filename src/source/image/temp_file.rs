//! Unnamed temporary files, which cannot be left behind.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;

use crate::source::Blob;

/// The number of bytes of a large file that are read at a time.
pub(super) const CHUNK_SIZE: u64 = 1 << 20;

pub(super) fn file() -> io::Result<File> {
    tempfile::tempfile().map_err(write_error)
}

/// Copies the rest of `stream` to a temporary file, which can then be read by offset.
pub(super) fn store(mut stream: impl Read) -> io::Result<Blob> {
    let (mut file, mut buffer, mut len) = (file()?, Vec::new(), 0);
    while stream.by_ref().take(CHUNK_SIZE).read_to_end(&mut buffer)? > 0 {
        file.write_all(&buffer).map_err(write_error)?;
        len += buffer.len() as u64;
        buffer.clear();
    }
    Ok(Blob::part_of(&Arc::new(file), 0, len))
}

/// Replaces the contents of `buffer` with the next `len` bytes of `file`.
pub(super) fn fill(buffer: &mut Vec<u8>, file: impl Read, len: u64) -> io::Result<()> {
    buffer.clear();
    match file.take(len).read_to_end(buffer)? as u64 == len {
        true => Ok(()),
        false => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file is cut short")),
    }
}

/// Adds context to a write error, so that it is not mistaken for damage to the image.
pub(super) fn write_error(cause: io::Error) -> io::Error {
    let message = format!(
        "cannot write a temporary file in {} or the cache ({cause}); \
         set TMPDIR or STACKCHECK_CACHE_DIR to a folder with more room",
        std::env::temp_dir().display()
    );
    io::Error::new(cause.kind(), message)
}
