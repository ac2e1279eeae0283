//! Reads sections by name, for data that the loader ignores: GPU code, notes and string constants.

use std::ops::Range;

use goblin::elf::SectionHeader;
use goblin::elf::section_header::SHT_NOBITS;
use scroll::Pread;

use super::ElfError;
use super::reading::{CONTEXT, read_header, string_at, table};
use crate::source::Blob;

/// Returns the section's byte range in the file, or `None` if no section header names it.
pub fn find(blob: &Blob, name: &str) -> Result<Option<Range<u64>>, ElfError> {
    let header = read_header(blob)?;
    let size = SectionHeader::size(CONTEXT);
    let headers = blob.read(header.e_shoff, u64::from(header.e_shnum) * size as u64)?;
    let sections: Vec<SectionHeader> =
        headers.chunks_exact(size).flat_map(|bytes| bytes.pread_with(0, CONTEXT)).collect();
    let Some(names) = sections.get(usize::from(header.e_shstrndx)) else { return Ok(None) };
    let names = table(blob, names.sh_offset, names.sh_size)?.read_all()?;
    let found = sections.iter().find(|section| {
        section.sh_type != SHT_NOBITS && string_at(&names, section.sh_name) == name.as_bytes()
    });
    Ok(found.map(|section| section.sh_offset..section.sh_offset.saturating_add(section.sh_size)))
}

pub fn read(blob: &Blob, name: &str) -> Result<Vec<u8>, ElfError> {
    let Some(range) = find(blob, name)? else { return Ok(Vec::new()) };
    Ok(table(blob, range.start, range.end - range.start)?.read_all()?)
}
