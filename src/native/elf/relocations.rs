//! Which symbols an object's relocations use. The tables are large, so they are read only when
//! the answer matters.

use std::collections::BTreeSet;

use goblin::elf::dynamic::{DT_JMPREL, DT_PLTRELSZ, DT_RELA, DT_RELACOUNT, DT_RELASZ};
use goblin::elf::header::EM_AARCH64;
use goblin::elf::reloc::reloc64::{SIZEOF_RELA, r_sym, r_type};
use goblin::elf::reloc::{R_AARCH64_TLS_TPREL, R_X86_64_TPOFF64};
use scroll::{LE, Pread};

use super::ElfError;
use super::dynamic::Image;
use crate::source::Blob;

/// The indices of the symbols that have to bind. An undefined symbol outside this set is harmless.
pub fn relocated_symbols(blob: &Blob) -> Result<BTreeSet<u32>, ElfError> {
    in_image(&Image::read(blob)?)
}

pub(super) fn in_image(image: &Image) -> Result<BTreeSet<u32>, ElfError> {
    symbols_of(image, |_| true)
}

/// The symbols that are reached by an offset from the thread pointer. 0 stands for a local one.
pub(super) fn of_static_tls(image: &Image) -> Result<BTreeSet<u32>, ElfError> {
    let wanted =
        if image.header.e_machine == EM_AARCH64 { R_AARCH64_TLS_TPREL } else { R_X86_64_TPOFF64 };
    symbols_of(image, |kind| kind == wanted)
}

fn symbols_of(image: &Image, is_wanted: impl Fn(u32) -> bool) -> Result<BTreeSet<u32>, ElfError> {
    // Relative relocations name no symbol, and the linker puts them first.
    let relative = image.value(DT_RELACOUNT).unwrap_or(0).saturating_mul(SIZEOF_RELA as u64);
    let mut symbols = Vec::new();
    for (address, size, skip) in [(DT_RELA, DT_RELASZ, relative), (DT_JMPREL, DT_PLTRELSZ, 0)] {
        let (Some(address), Some(size)) = (image.value(address), image.value(size)) else {
            continue;
        };
        if size > skip {
            let table = image.bytes(address.saturating_add(skip), size - skip)?;
            let infos = table.chunks_exact(SIZEOF_RELA).flat_map(|entry| entry.pread_with(8, LE));
            symbols.extend(infos.filter(|&info| is_wanted(r_type(info))).map(r_sym));
        }
    }
    Ok(symbols.into_iter().collect())
}
