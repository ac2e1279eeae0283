//! Parses `/etc/ld.so.cache`, the index of libraries that `ldconfig` writes.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use scroll::{LE, Pread};

use super::LoaderConfig;
use crate::native::elf::CpuArch;

const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const OLD_HEADER_LEN: usize = 16;
const OLD_ENTRY_LEN: usize = 12;
/// The header has the number of entries at byte 20.
const HEADER_LEN: usize = 48;
/// An entry has its flags at byte 0, its name at 4, its path at 8 and its hwcap at 16.
const ENTRY_LEN: usize = 24;
/// Marks an entry whose low bits index the list of `glibc-hwcaps` levels.
const HWCAP_EXTENSION: u64 = 1 << 62;
const MAX_PATH: usize = 4096;
/// The most bytes of names to read. Real caches reach a megabyte. Entries may share a string, so
/// the file's size is no bound.
const MAX_NAMES_LEN: usize = 64 << 20;

#[derive(Debug, Default)]
pub struct LdCache {
    /// The names and paths of this architecture's libraries, best `glibc-hwcaps` level first.
    entries: Vec<(OsString, PathBuf)>,
}

impl LdCache {
    /// Parses a cache. Like the loader, treats a damaged cache as empty.
    pub fn parse(bytes: &[u8], config: &LoaderConfig) -> Self {
        Self { entries: parse_entries(bytes, config).unwrap_or_default() }
    }

    pub fn lookup(&self, name: &OsStr) -> Option<&Path> {
        self.entries().find(|(key, _)| *key == name).map(|(_, path)| path)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&OsStr, &Path)> {
        self.entries.iter().map(|(name, path)| (name.as_os_str(), path.as_path()))
    }
}

fn parse_entries(file: &[u8], config: &LoaderConfig) -> Option<Vec<(OsString, PathBuf)>> {
    let table = skip_old_format(file)?;
    if !table.starts_with(MAGIC) {
        return None;
    }
    let string = |offset: u32| {
        let rest = table.get(offset as usize..)?;
        Some(OsStr::from_bytes(&rest[..rest.iter().take(MAX_PATH).position(|&b| b == 0)?]))
    };
    let count = table.pread_with::<u32>(20, LE).ok()? as usize;
    let (mut ranked, mut budget) = (Vec::new(), MAX_NAMES_LEN);
    for entry in table.get(HEADER_LEN..)?.get(..count * ENTRY_LEN)?.chunks_exact(ENTRY_LEN) {
        if entry.pread_with::<u32>(0, LE).ok()? != entry_flags(config.arch) {
            continue;
        }
        let name = string(entry.pread_with(4, LE).ok()?)?;
        let path = Path::new(string(entry.pread_with(8, LE).ok()?)?);
        budget = budget.checked_sub(name.len() + path.as_os_str().len())?;
        let rank = if entry.pread_with::<u64>(16, LE).ok()? & HWCAP_EXTENSION == 0 {
            Some(usize::MAX)
        } else {
            // The level is also the name of the file's folder.
            let is_in_folder = |level| path.parent().is_some_and(|folder| folder.ends_with(level));
            config.levels.iter().position(is_in_folder)
        };
        ranked.extend(rank.map(|rank| (rank, name.to_owned(), path.to_owned())));
    }
    ranked.sort_by_key(|(rank, ..)| *rank);
    Some(ranked.into_iter().map(|(_, name, path)| (name, path)).collect())
}

/// Skips the table in the old format, which comes first up to glibc 2.31.
fn skip_old_format(file: &[u8]) -> Option<&[u8]> {
    if !file.starts_with(OLD_MAGIC) {
        return Some(file);
    }
    let count = file.pread_with::<u32>(OLD_HEADER_LEN - 4, LE).ok()? as usize;
    file.get((OLD_HEADER_LEN + count * OLD_ENTRY_LEN).next_multiple_of(8)..)
}

/// Returns the flags with which `ldconfig` marks the glibc libraries of an architecture.
fn entry_flags(arch: CpuArch) -> u32 {
    match arch {
        CpuArch::AARCH64 => 0x0a03,
        CpuArch::PPC64 => 0x0503,
        _ => 0x0303,
    }
}
