//! Lists the GPU code in a library from the headers in `.nv_fatbin`, without decompressing it.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use goblin::elf::header::EM_CUDA;
use scroll::{LE, Pread};

use super::{ElfError, MalformedPart, sections};
use crate::cuda::{Architecture, Capability, DeviceCode, Suffix};
use crate::matrix::gpus;
use crate::source::Blob;
use crate::version::Version;

const MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();
const CONTAINER_HEADER_LEN: u64 = 16;
/// The length of the part of an entry's header that is parsed here. Real headers are longer.
const ENTRY_HEADER_LEN: u64 = 48;
const KIND_PTX: u16 = 1;
const KIND_CUBIN: u16 = 2;
const FLAG_ARCHITECTURE_SPECIFIC: u64 = 0x10_0000;
const FLAG_FAMILY_SPECIFIC: u64 = 0x20_0000;

/// The number of cubins and PTX modules that a library has for each GPU architecture.
pub type GpuCode = BTreeMap<DeviceCode, usize>;

pub fn read(blob: &Blob) -> Result<GpuCode, ElfError> {
    blob.expect_scattered_reads();
    read_range(blob, sections::find(blob, ".nv_fatbin")?.unwrap_or_default())
}

pub fn read_range(blob: &Blob, section: Range<u64>) -> Result<GpuCode, ElfError> {
    let mut code = GpuCode::new();
    visit_entries(blob, section, |entry, _| {
        parse_entry(entry)?.into_iter().for_each(|kind| *code.entry(kind).or_default() += 1);
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(code)
}

/// Returns the major version of the toolkit that compiled a library's GPU code. If no entry reveals
/// the toolkit, returns the oldest major version that supports all the library's GPUs.
pub fn cuda_major(blob: &Blob) -> Result<Option<u32>, ElfError> {
    let (mut major, mut min_major) = (None, None);
    let section = sections::find(blob, ".nv_fatbin")?.unwrap_or_default();
    visit_entries(blob, section, |entry, payload| {
        let cubin_format: u16 = field(entry, 24)?;
        let code = parse_entry(entry)?;
        let generation = code.and_then(|code| gpus::generation(code.architecture().capability));
        min_major = min_major.max(generation.map(|generation| generation.first_cuda.major()));
        major = match code {
            // PTX 7 came with CUDA 11, and the two major versions have risen together since.
            Some(DeviceCode::Ptx(_, isa)) => Some(isa.major() + 4),
            // Format 8 came with Blackwell in CUDA 12.8, and for older GPUs in CUDA 13.
            Some(DeviceCode::Cubin(code)) if cubin_format >= 8 => {
                (code.capability.major < 10).then_some(13)
            }
            Some(DeviceCode::Cubin(_)) => cubin_cuda_major(&blob.read_up_to(payload, 32)?),
            None => None,
        };
        Ok(if major.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(major.or(min_major))
}

/// Reads the toolkit's major version from an older cubin, which stores a number such as 128 (CUDA
/// 12.8) after `e_machine`. LZ4 compression leaves those bytes unchanged.
fn cubin_cuda_major(start: &[u8]) -> Option<u32> {
    let toolkit = start.windows(3).find(|bytes| bytes.starts_with(&EM_CUDA.to_le_bytes()))?[2];
    (80..130).contains(&toolkit).then_some(u32::from(toolkit) / 10)
}

/// Calls `visit` with each entry's header and the offset of its payload.
fn visit_entries(
    blob: &Blob,
    section: Range<u64>,
    mut visit: impl FnMut(&[u8], u64) -> Result<ControlFlow<()>, ElfError>,
) -> Result<(), ElfError> {
    let mut buffer = HeaderBuffer { blob, start: 0, bytes: Vec::new() };
    let mut position = section.start;
    while section.end.saturating_sub(position) >= CONTAINER_HEADER_LEN {
        let header = buffer.read_at(position, CONTAINER_HEADER_LEN)?;
        if !header.starts_with(&MAGIC) {
            // Padding: containers start on multiples of 8.
            position += 8;
            continue;
        }
        let header_len = u64::from(field::<u16>(header, 6)?).max(CONTAINER_HEADER_LEN);
        let end = (position + header_len).saturating_add(field(header, 8)?).min(section.end);
        position += header_len;
        while position < end {
            let entry = buffer.read_at(position, ENTRY_HEADER_LEN)?;
            let payload = position + u64::from(field::<u32>(entry, 4)?).max(ENTRY_HEADER_LEN);
            if visit(entry, payload)?.is_break() {
                return Ok(());
            }
            position = payload.saturating_add(field(entry, 8)?);
        }
        position = end.checked_next_multiple_of(8).unwrap_or(section.end);
    }
    Ok(())
}

/// Returns the kinds of code that at least half of a library's translation units are compiled to.
pub fn dominant_targets(code: &GpuCode) -> Vec<DeviceCode> {
    let max_count = code.values().max().copied().unwrap_or(0);
    code.iter().filter(|(_, count)| **count * 2 >= max_count).map(|(kind, _)| *kind).collect()
}

fn parse_entry(entry: &[u8]) -> Result<Option<DeviceCode>, ElfError> {
    let flags: u64 = field(entry, 40)?;
    let suffix = if flags & FLAG_ARCHITECTURE_SPECIFIC != 0 {
        Suffix::Exact
    } else if flags & FLAG_FAMILY_SPECIFIC != 0 {
        Suffix::Family
    } else {
        Suffix::None
    };
    let architecture = Architecture { capability: Capability::from_sm(field(entry, 28)?), suffix };
    Ok(match field(entry, 0)? {
        KIND_CUBIN => Some(DeviceCode::Cubin(architecture)),
        KIND_PTX => {
            let (minor, major): (u16, u16) = (field(entry, 24)?, field(entry, 26)?);
            Some(DeviceCode::Ptx(architecture, Version::new(major.into(), minor.into())))
        }
        _ => None,
    })
}

fn field<'a, T>(header: &'a [u8], offset: usize) -> Result<T, ElfError>
where
    T: scroll::ctx::TryFromCtx<'a, scroll::Endian, Error = scroll::Error>,
{
    header.pread_with(offset, LE).map_err(|_| ElfError::Malformed(MalformedPart::FatbinHeader))
}

/// A buffer that serves adjacent headers from one read, and never reads ahead into the next page.
struct HeaderBuffer<'a> {
    blob: &'a Blob,
    start: u64,
    bytes: Vec<u8>,
}

impl HeaderBuffer<'_> {
    fn read_at(&mut self, position: u64, len: u64) -> Result<&[u8], ElfError> {
        let buffered = self.start..=self.start + self.bytes.len() as u64;
        if !buffered.contains(&position) || !buffered.contains(&position.saturating_add(len)) {
            let to_page_end = 4096 - position % 4096;
            self.bytes = self.blob.read_up_to(position, to_page_end.min(512).max(len))?;
            self.start = position;
        }
        let offset = (position - self.start) as usize;
        self.bytes.get(offset..offset + len as usize).ok_or(ElfError::Truncated)
    }
}
