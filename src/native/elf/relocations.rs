//! Finds the symbols that an object's relocations use. The tables are large, so they are read only
//! on demand.

use std::collections::BTreeSet;

use goblin::elf::dynamic::{DT_JMPREL, DT_PLTRELSZ, DT_RELA, DT_RELACOUNT, DT_RELASZ};
use goblin::elf::header::{EM_AARCH64, EM_PPC64};
use goblin::elf::reloc::reloc64::{SIZEOF_RELA, r_sym, r_type};
use goblin::elf::reloc::{R_AARCH64_TLS_TPREL, R_X86_64_TPOFF64};
use scroll::{LE, Pread};

use super::ElfError;
use super::dynamic::ElfFile;
use crate::source::Blob;

/// Returns the indices of the symbols that have to bind. Other undefined symbols are harmless.
pub fn relocated_symbols(blob: &Blob) -> Result<BTreeSet<u32>, ElfError> {
    used_symbols(&ElfFile::read(blob)?, |_| true)
}

/// Returns the symbols accessed by an offset from the thread pointer. Index 0 means a local symbol.
pub(super) fn static_tls_symbols(file: &ElfFile) -> Result<BTreeSet<u32>, ElfError> {
    const R_PPC64_TPREL64: u32 = 73;
    let wanted = match file.header.e_machine {
        EM_AARCH64 => R_AARCH64_TLS_TPREL,
        EM_PPC64 => R_PPC64_TPREL64,
        _ => R_X86_64_TPOFF64,
    };
    used_symbols(file, |kind| kind == wanted)
}

/// Returns the symbols used by the relocations whose type `is_wanted`.
pub(super) fn used_symbols(
    file: &ElfFile,
    is_wanted: impl Fn(u32) -> bool,
) -> Result<BTreeSet<u32>, ElfError> {
    // Relative relocations name no symbol, and the linker puts them first.
    let relative = file.value(DT_RELACOUNT).unwrap_or(0).saturating_mul(SIZEOF_RELA as u64);
    let mut symbols = Vec::new();
    for (address, size, skip) in [(DT_RELA, DT_RELASZ, relative), (DT_JMPREL, DT_PLTRELSZ, 0)] {
        if let Some((address, size)) = file.value(address).zip(file.value(size))
            && size > skip
        {
            let table = file.bytes(address.saturating_add(skip), size - skip)?;
            let infos = table.chunks_exact(SIZEOF_RELA).flat_map(|entry| entry.pread_with(8, LE));
            symbols.extend(infos.filter(|&info| is_wanted(r_type(info))).map(r_sym));
        }
    }
    Ok(symbols.into_iter().collect())
}
