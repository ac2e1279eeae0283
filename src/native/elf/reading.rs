//! Helpers for the table parsers: reading the ELF header, bounded ranges and strings.

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::{Elf, Header, header};

use super::{ElfError, MalformedPart};
use crate::source::Blob;

/// CUDA runs only on 64-bit little-endian machines.
pub(super) const CONTEXT: Ctx = Ctx { container: Container::Big, le: Endian::Little };

/// The size of the largest table that is read. The largest real tables are about 30 MiB.
const MAX_TABLE_LEN: u64 = 1 << 30;

pub(super) fn read_header(blob: &Blob) -> Result<Header, ElfError> {
    let bytes = blob.read_up_to(0, header::header64::SIZEOF_EHDR as u64)?;
    if bytes.is_empty() {
        return Err(ElfError::Empty);
    }
    if !bytes.starts_with(header::ELFMAG) {
        return Err(ElfError::NotElf);
    }
    let header = Elf::parse_header(&bytes).map_err(|_| match bytes.len() {
        header::header64::SIZEOF_EHDR => ElfError::Malformed(MalformedPart::Header),
        _ => ElfError::Truncated,
    })?;
    match (header.e_ident[header::EI_CLASS], header.e_ident[header::EI_DATA]) {
        (header::ELFCLASS64, header::ELFDATA2LSB) => Ok(header),
        _ => Err(ElfError::UnsupportedClass),
    }
}

pub(super) fn table(blob: &Blob, offset: u64, len: u64) -> Result<Blob, ElfError> {
    if len > MAX_TABLE_LEN {
        return Err(ElfError::Malformed(MalformedPart::TableTooLarge));
    }
    Ok(blob.slice(offset, len)?)
}

/// Returns the bytes from `offset` to the next NUL, or nothing if `offset` is out of bounds.
pub(super) fn string_at(table: &[u8], offset: usize) -> &[u8] {
    let rest = table.get(offset..).unwrap_or_default();
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}
