//! Parses the program headers and the dynamic section, and reads tables by virtual address.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use goblin::elf::dynamic::{DT_NULL, Dyn};
use goblin::elf::program_header::{PT_DYNAMIC, PT_INTERP, PT_LOAD};
use goblin::elf::{Header, ProgramHeader, header};
use scroll::Pread;

use super::reading::{CONTEXT, read_header, string_at, table};
use super::{ElfError, MalformedPart};
use crate::source::Blob;

/// Enough for 65,536 entries. Real files have a few dozen.
const MAX_DYNAMIC_SECTION_LEN: u64 = 1 << 20;

pub(super) struct ElfFile<'a> {
    blob: &'a Blob,
    pub header: Header,
    segments: Vec<ProgramHeader>,
    entries: Vec<Dyn>,
}

impl<'a> ElfFile<'a> {
    pub fn read(blob: &'a Blob) -> Result<Self, ElfError> {
        let header = read_header(blob)?;
        if !matches!(header.e_type, header::ET_DYN | header::ET_EXEC) {
            return Err(ElfError::NotDynamic);
        }
        let count = usize::from(header.e_phnum);
        let table = blob.read(header.e_phoff, (count * ProgramHeader::size(CONTEXT)) as u64)?;
        let segments = ProgramHeader::parse(&table, 0, count, CONTEXT)
            .map_err(|_| ElfError::Malformed(MalformedPart::ProgramHeaders))?;
        let mut file = Self { blob, header, segments, entries: Vec::new() };
        if file.load_segments().any(|load| load.p_offset.saturating_add(load.p_filesz) > blob.len())
        {
            return Err(ElfError::Truncated);
        }

        let dynamic = file.segment(PT_DYNAMIC).filter(|dynamic| dynamic.p_filesz > 0);
        let dynamic = dynamic.ok_or(ElfError::NotDynamic)?;
        let bytes = file.bytes(dynamic.p_vaddr, dynamic.p_filesz.min(MAX_DYNAMIC_SECTION_LEN))?;
        file.entries = bytes
            .chunks_exact(Dyn::size(CONTEXT.container))
            .map_while(|entry| entry.pread_with::<Dyn>(0, CONTEXT).ok())
            .take_while(|entry| entry.d_tag != DT_NULL)
            .collect();
        Ok(file)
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
        table(self.blob, self.file_offset(address)?, len)
    }

    /// Reads at most `len` bytes, for a table whose length the file does not record.
    pub fn bytes_up_to(&self, address: u64, len: u64) -> Result<Vec<u8>, ElfError> {
        Ok(self.blob.read_up_to(self.file_offset(address)?, len)?)
    }

    fn file_offset(&self, address: u64) -> Result<u64, ElfError> {
        let offset_in_segment = |load: &ProgramHeader| {
            let distance = address.checked_sub(load.p_vaddr)?;
            (distance < load.p_filesz).then(|| load.p_offset + distance)
        };
        self.load_segments()
            .find_map(offset_in_segment)
            .ok_or(ElfError::Malformed(MalformedPart::TableOutsideSegments))
    }

    fn load_segments(&self) -> impl Iterator<Item = &ProgramHeader> {
        self.segments.iter().filter(|segment| segment.p_type == PT_LOAD)
    }
}
