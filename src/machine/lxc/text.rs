//! Reads a configuration file, rejecting files that are too large or are not text.

use std::io;
use std::path::Path;

use super::syntax;
use crate::source::Source;

/// The maximum size of a file in Proxmox's cluster file system.
pub(super) const MAX_CONFIG_MIB: u64 = 1;

pub(super) fn read(source: &Source, path: &Path) -> io::Result<Vec<u8>> {
    read_up_to(MAX_CONFIG_MIB, source, path)
}

pub(super) fn read_up_to(mebibytes: u64, source: &Source, path: &Path) -> io::Result<Vec<u8>> {
    let limit = mebibytes << 20;
    let bytes = source.open(path)?.prefix(limit + 1)?;
    if bytes.len() as u64 > limit {
        let reason = format!("larger than the limit of {mebibytes} MiB for a configuration");
        return Err(io::Error::other(reason));
    }
    if let Some(index) = syntax::split(&bytes).position(|line| line.contains(&0)) {
        let reason = format!("line {} holds a NUL byte, where LXC stops reading", index + 1);
        return Err(io::Error::other(format!("{reason}; save the file as UTF-8, not UTF-16")));
    }
    Ok(bytes)
}
