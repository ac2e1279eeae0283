//! The program headers and the dynamic section, and reading by the addresses that they hold.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use goblin::elf::dynamic::{DT_NULL, Dyn};
use goblin::elf::program_header::{PT_DYNAMIC, PT_INTERP, PT_LOAD};
use goblin::elf::{Header, ProgramHeader, header};
use scroll::Pread;

use super::reading::{CONTEXT, read_header, string_at, table};
use super::{Damage, ElfError};
use crate::source::Blob;

/// Room for 65,536 entries, where real files have a few dozen.
const DYNAMIC_SECTION_LIMIT: u64 = 1 << 20;

pub(super) struct Image<'a> {
    blob: &'a Blob,
    pub header: Header,
    segments: Vec<ProgramHeader>,
    entries: Vec<Dyn>,
}

impl<'a> Image<'a> {
    pub fn read(blob: &'a Blob) -> Result<Self, ElfError> {
        let header = read_header(blob)?;
        if !matches!(header.e_type, header::ET_DYN | header::ET_EXEC) {
            return Err(ElfError::NotDynamic);
        }
        let count = usize::from(header.e_phnum);
        let table = blob.read(header.e_phoff, (count * ProgramHeader::size(CONTEXT)) as u64)?;
        let segments = ProgramHeader::parse(&table, 0, count, CONTEXT)
            .map_err(|_| ElfError::Malformed(Damage::ProgramHeaders))?;
        let mut image = Self { blob, header, segments, entries: Vec::new() };
        if image.loads().any(|load| load.p_offset.saturating_add(load.p_filesz) > blob.len()) {
            return Err(ElfError::CutShort);
        }

        let dynamic = image.segment(PT_DYNAMIC).filter(|dynamic| dynamic.p_filesz > 0);
        let dynamic = dynamic.ok_or(ElfError::NotDynamic)?;
        let bytes = image.bytes(dynamic.p_vaddr, dynamic.p_filesz.min(DYNAMIC_SECTION_LIMIT))?;
        image.entries = bytes
            .chunks_exact(Dyn::size(CONTEXT.container))
            .map_while(|entry| entry.pread_with::<Dyn>(0, CONTEXT).ok())
            .take_while(|entry| entry.d_tag != DT_NULL)
            .collect();
        Ok(image)
    }

    pub fn segment(&self, kind: u32) -> Option<&ProgramHeader> {
        self.segments.iter().find(|segment| segment.p_type == kind)
    }

    pub fn values(&self, tag: u64) -> impl Iterator<Item = u64> {
        self.entries.iter().filter(move |entry| entry.d_tag == tag).map(|entry| entry.d_val)
    }

    pub fn value(&self, tag: u64) -> Option<u64> {
        self.values(tag).last()
    }

    pub fn interpreter(&self) -> Result<Option<PathBuf>, ElfError> {
        let Some(segment) = self.segment(PT_INTERP) else { return Ok(None) };
        let bytes = self.blob.read(segment.p_offset, segment.p_filesz.min(4096))?;
        Ok(Some(OsStr::from_bytes(string_at(&bytes, 0)).into()))
    }

    pub fn bytes(&self, address: u64, len: u64) -> Result<Vec<u8>, ElfError> {
        Ok(self.table(address, len)?.read_all()?)
    }

    pub fn table(&self, address: u64, len: u64) -> Result<Blob, ElfError> {
        table(self.blob, self.offset_of(address)?, len)
    }

    /// For a table whose length is known only by walking it.
    pub fn bytes_up_to(&self, address: u64, len: u64) -> Result<Vec<u8>, ElfError> {
        Ok(self.blob.read_up_to(self.offset_of(address)?, len)?)
    }

    fn offset_of(&self, address: u64) -> Result<u64, ElfError> {
        let within = |load: &ProgramHeader| {
            let distance = address.checked_sub(load.p_vaddr)?;
            (distance < load.p_filesz).then(|| load.p_offset + distance)
        };
        self.loads().find_map(within).ok_or(ElfError::Malformed(Damage::TableOutsideSegments))
    }

    fn loads(&self) -> impl Iterator<Item = &ProgramHeader> {
        self.segments.iter().filter(|segment| segment.p_type == PT_LOAD)
    }
}
