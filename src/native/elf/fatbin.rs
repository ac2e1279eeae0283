//! The GPU code in a library, from the headers in `.nv_fatbin`. Nothing is decompressed.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use goblin::elf::header::EM_CUDA;
use scroll::{LE, Pread};

use super::{Damage, ElfError, sections};
use crate::cuda::{Architecture, Capability, DeviceCode, Suffix};
use crate::matrix::gpus;
use crate::source::Blob;
use crate::version::Version;

const MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();
const CONTAINER_HEADER: u64 = 16;
/// The part of an entry's header that is used here. Real headers are longer.
const ENTRY_HEADER: u64 = 48;
const KIND_PTX: u16 = 1;
const KIND_CUBIN: u16 = 2;
const FLAG_ARCHITECTURE_SPECIFIC: u64 = 0x10_0000;
const FLAG_FAMILY_SPECIFIC: u64 = 0x20_0000;

/// How many cubins and PTX texts a library holds of each kind.
pub type GpuCode = BTreeMap<DeviceCode, usize>;

pub fn read(blob: &Blob) -> Result<GpuCode, ElfError> {
    blob.expect_scattered_reads();
    in_range(blob, sections::find(blob, ".nv_fatbin")?.unwrap_or_default())
}

pub fn in_range(blob: &Blob, section: Range<u64>) -> Result<GpuCode, ElfError> {
    let mut code = GpuCode::new();
    each_entry(blob, section, |entry, _| {
        describe(entry)?.into_iter().for_each(|kind| *code.entry(kind).or_default() += 1);
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(code)
}

/// The major version of the toolkit that compiled a library's GPU code. Where no entry tells, it is
/// the least that knows its GPUs.
pub fn cuda_major(blob: &Blob) -> Result<Option<u32>, ElfError> {
    let (mut major, mut least) = (None, None);
    each_entry(blob, sections::find(blob, ".nv_fatbin")?.unwrap_or_default(), |entry, payload| {
        let cubin_format: u16 = field(entry, 24)?;
        let code = describe(entry)?;
        let generation = code.and_then(|code| gpus::generation(code.architecture().capability));
        least = least.max(generation.map(|generation| generation.first_cuda.major()));
        major = match code {
            // PTX 7 came with CUDA 11, and each major since has raised both.
            Some(DeviceCode::Ptx(_, isa)) => Some(isa.major() + 4),
            // Format 8 came with Blackwell in CUDA 12.8, and for older GPUs in CUDA 13.
            Some(DeviceCode::Cubin(code)) if cubin_format >= 8 => {
                (code.capability.major < 10).then_some(13)
            }
            Some(DeviceCode::Cubin(_)) => toolkit_in_cubin(&blob.read_up_to(payload, 32)?),
            None => None,
        };
        Ok(if major.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(major.or(least))
}

/// After `e_machine`, an older cubin has its toolkit, such as 128. LZ4 leaves those bytes as they are.
fn toolkit_in_cubin(start: &[u8]) -> Option<u32> {
    let toolkit = start.windows(3).find(|bytes| bytes.starts_with(&EM_CUDA.to_le_bytes()))?[2];
    (80..130).contains(&toolkit).then_some(u32::from(toolkit) / 10)
}

/// Visits each entry's header, with the offset of its payload.
fn each_entry(
    blob: &Blob,
    section: Range<u64>,
    mut visit: impl FnMut(&[u8], u64) -> Result<ControlFlow<()>, ElfError>,
) -> Result<(), ElfError> {
    let mut window = Window { blob, start: 0, bytes: Vec::new() };
    let mut position = section.start;
    while section.end.saturating_sub(position) >= CONTAINER_HEADER {
        let header = window.at(position, CONTAINER_HEADER)?;
        if !header.starts_with(&MAGIC) {
            // Padding: containers start on multiples of 8.
            position += 8;
            continue;
        }
        let header_len = u64::from(field::<u16>(header, 6)?).max(CONTAINER_HEADER);
        let end = (position + header_len).saturating_add(field(header, 8)?).min(section.end);
        position += header_len;
        while position < end {
            let entry = window.at(position, ENTRY_HEADER)?;
            let payload = position + u64::from(field::<u32>(entry, 4)?).max(ENTRY_HEADER);
            if visit(entry, payload)?.is_break() {
                return Ok(());
            }
            position = payload.saturating_add(field(entry, 8)?);
        }
        position = end.checked_next_multiple_of(8).unwrap_or(section.end);
    }
    Ok(())
}

/// The kinds of code that at least half of a library's translation units are compiled to.
pub fn prevailing(code: &GpuCode) -> Vec<DeviceCode> {
    let most = code.values().max().copied().unwrap_or(0);
    code.iter().filter(|(_, count)| **count * 2 >= most).map(|(kind, _)| *kind).collect()
}

fn describe(entry: &[u8]) -> Result<Option<DeviceCode>, ElfError> {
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
    header.pread_with(offset, LE).map_err(|_| ElfError::Malformed(Damage::FatbinHeader))
}

/// Serves neighbouring headers from one read, which never reaches into a page that is not needed.
struct Window<'a> {
    blob: &'a Blob,
    start: u64,
    bytes: Vec<u8>,
}

impl Window<'_> {
    fn at(&mut self, position: u64, len: u64) -> Result<&[u8], ElfError> {
        let held = self.start..=self.start + self.bytes.len() as u64;
        if !held.contains(&position) || !held.contains(&position.saturating_add(len)) {
            let to_page_end = 4096 - position % 4096;
            self.bytes = self.blob.read_up_to(position, to_page_end.min(512).max(len))?;
            self.start = position;
        }
        let offset = (position - self.start) as usize;
        self.bytes.get(offset..offset + len as usize).ok_or(ElfError::CutShort)
    }
}
