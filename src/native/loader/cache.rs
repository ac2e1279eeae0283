//! `/etc/ld.so.cache`, the index that `ldconfig` writes.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use scroll::{LE, Pread};

use super::Platform;
use crate::native::elf::Machine;

const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_LEN: usize = 48;
const ENTRY_LEN: usize = 24;
/// Marks an entry whose low bits index the list of `glibc-hwcaps` levels.
const HWCAP_EXTENSION: u64 = 1 << 62;
const MAX_PATH: usize = 4096;
/// Entries may share a string, so the file's size does not bound this. Real ones reach a megabyte.
const NAMES_LIMIT: usize = 64 << 20;

#[derive(Debug, Default)]
pub struct Cache {
    /// Only those for this platform, with the best `glibc-hwcaps` level first.
    entries: Vec<(OsString, PathBuf)>,
}

impl Cache {
    /// A damaged cache is empty, as it is to the loader.
    pub fn parse(bytes: &[u8], platform: &Platform) -> Self {
        Self { entries: entries(bytes, platform).unwrap_or_default() }
    }

    pub fn lookup(&self, name: &OsStr) -> Option<&Path> {
        self.entries().find(|(key, _)| *key == name).map(|(_, path)| path)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&OsStr, &Path)> {
        self.entries.iter().map(|(name, path)| (name.as_os_str(), path.as_path()))
    }
}

fn entries(file: &[u8], platform: &Platform) -> Option<Vec<(OsString, PathBuf)>> {
    let table = skip_old_format(file)?;
    if !table.starts_with(MAGIC) {
        return None;
    }
    let string = |offset: u32| {
        let rest = table.get(offset as usize..)?;
        Some(OsStr::from_bytes(&rest[..rest.iter().take(MAX_PATH).position(|&b| b == 0)?]))
    };
    let count = table.pread_with::<u32>(20, LE).ok()? as usize;
    let (mut ranked, mut allowance) = (Vec::new(), NAMES_LIMIT);
    for entry in table.get(HEADER_LEN..)?.get(..count * ENTRY_LEN)?.chunks_exact(ENTRY_LEN) {
        if entry.pread_with::<u32>(0, LE).ok()? != flags_for(platform.machine) {
            continue;
        }
        let name = string(entry.pread_with(4, LE).ok()?)?;
        let path = Path::new(string(entry.pread_with(8, LE).ok()?)?);
        allowance = allowance.checked_sub(name.len() + path.as_os_str().len())?;
        let rank = if entry.pread_with::<u64>(16, LE).ok()? & HWCAP_EXTENSION == 0 {
            Some(usize::MAX)
        } else {
            // The level is also the name of the file's folder.
            platform
                .levels
                .iter()
                .position(|level| path.parent().is_some_and(|it| it.ends_with(level)))
        };
        ranked.extend(rank.map(|rank| (rank, name.to_owned(), path.to_owned())));
    }
    ranked.sort_by_key(|(rank, ..)| *rank);
    Some(ranked.into_iter().map(|(_, name, path)| (name, path)).collect())
}

/// Up to glibc 2.31, a table in an older format comes first.
fn skip_old_format(file: &[u8]) -> Option<&[u8]> {
    if !file.starts_with(OLD_MAGIC) {
        return Some(file);
    }
    let count = file.pread_with::<u32>(12, LE).ok()? as usize;
    file.get((16 + count * 12).next_multiple_of(8)..)
}

fn flags_for(machine: Machine) -> u32 {
    match machine {
        Machine::AARCH64 => 0x0a03,
        Machine::PPC64 => 0x0503,
        _ => 0x0303,
    }
}
