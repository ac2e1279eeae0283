//! Sections by name, for what the loader has no use for: GPU code, notes and string constants.

use std::ops::Range;

use goblin::elf::SectionHeader;
use goblin::elf::section_header::SHT_NOBITS;
use scroll::Pread;

use super::ElfError;
use super::reading::{CONTEXT, read_header, string_at, table};
use crate::source::Blob;

/// Where the section's bytes lie in the file. A file may have no section headers at all.
pub fn find(blob: &Blob, name: &str) -> Result<Option<Range<u64>>, ElfError> {
    let header = read_header(blob)?;
    let size = SectionHeader::size(CONTEXT);
    let headers = blob.read(header.e_shoff, u64::from(header.e_shnum) * size as u64)?;
    let sections: Vec<SectionHeader> =
        headers.chunks_exact(size).flat_map(|bytes| bytes.pread_with(0, CONTEXT)).collect();
    let Some(names) = sections.get(usize::from(header.e_shstrndx)) else { return Ok(None) };
    let names = table(blob, names.sh_offset, names.sh_size)?.read_all()?;
    Ok(sections
        .iter()
        .find(|section| {
            section.sh_type != SHT_NOBITS && string_at(&names, section.sh_name) == name.as_bytes()
        })
        .map(|found| found.sh_offset..found.sh_offset.saturating_add(found.sh_size)))
}

pub fn read(blob: &Blob, name: &str) -> Result<Vec<u8>, ElfError> {
    match find(blob, name)? {
        Some(range) => Ok(table(blob, range.start, range.end - range.start)?.read_all()?),
        None => Ok(Vec::new()),
    }
}
