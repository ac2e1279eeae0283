//! Reading a file that must be text of a sensible size.

use std::io;
use std::path::Path;

use super::syntax;
use crate::source::Source;

/// The most that Proxmox's file system holds in one file.
const MEBIBYTES: u64 = 1;

pub(super) fn read(source: &Source, path: &Path) -> io::Result<Vec<u8>> {
    read_up_to(MEBIBYTES, source, path)
}

pub(super) fn read_up_to(mebibytes: u64, source: &Source, path: &Path) -> io::Result<Vec<u8>> {
    let limit = mebibytes << 20;
    let bytes = source.open(path)?.prefix(limit + 1)?;
    if bytes.len() as u64 > limit {
        let reason = format!("larger than the limit of {mebibytes} MiB for a configuration");
        return Err(io::Error::other(reason));
    }
    if let Some(index) = syntax::split(&bytes).position(|line| line.contains(&0)) {
        let line = index + 1;
        return Err(io::Error::other(format!(
            "line {line} holds a NUL byte, where LXC stops reading; \
             save the file as UTF-8, not UTF-16"
        )));
    }
    Ok(bytes)
}
