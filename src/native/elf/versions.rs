//! The symbol versions that an object defines and requires, read through the `DT_VER*` tags.

use goblin::elf::dynamic::{DT_VERDEF, DT_VERDEFNUM, DT_VERNEED, DT_VERNEEDNUM};
use goblin::elf::symver::{VER_FLG_BASE, VER_FLG_WEAK, VERSYM_VERSION};
use scroll::{LE, Pread};
use serde::{Deserialize, Serialize};

use super::dynamic::ElfFile;
use super::{ElfError, MalformedPart};

/// A version index has 15 bits, so no valid file has more versions.
const MAX_VERSIONS: usize = 1 << 15;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SymbolVersion {
    pub index: u16,
    /// The offset of the version's name in the string table.
    pub name: u32,
    /// The offset of the name of the library that must define the version. `None` if defined here.
    pub required_from: Option<u32>,
    pub weak: bool,
}

/// Returns the versions sorted by index, except the base version, which is only the library's name.
pub(super) fn read(file: &ElfFile) -> Result<Vec<SymbolVersion>, ElfError> {
    // Neither table records its size, so allow each entry more room than a linker uses.
    let table = |address_tag, count_tag, room: u64| {
        let Some(address) = file.value(address_tag) else { return Ok(Vec::new()) };
        let count = file.value(count_tag).unwrap_or(0).min(1024);
        file.bytes_up_to(address, 2048 + count * room)
    };
    let mut versions = Vec::new();
    parse_definitions(&table(DT_VERDEF, DT_VERDEFNUM, 128)?, &mut versions)
        .and(parse_requirements(&table(DT_VERNEED, DT_VERNEEDNUM, 512)?, &mut versions))
        .map_err(|_| ElfError::Malformed(MalformedPart::VersionTable))?;
    versions.sort_by_key(|version| version.index);
    Ok(versions)
}

/// Parses `Elf64_Verdef` records: `vd_flags` is at byte 2, `vd_ndx` at 4 and `vd_aux` at 12.
fn parse_definitions(table: &[u8], versions: &mut Vec<SymbolVersion>) -> Result<(), scroll::Error> {
    for entry in linked_list(table, 16) {
        let entry = entry?;
        if entry.pread_with::<u16>(2, LE)? & VER_FLG_BASE == 0 {
            let first_name = entry.pread_with::<u32>(12, LE)? as usize;
            versions.push(SymbolVersion {
                index: entry.pread_with::<u16>(4, LE)? & VERSYM_VERSION,
                name: entry.pread_with(first_name, LE)?,
                required_from: None,
                weak: false,
            });
        }
    }
    Ok(())
}

/// Parses `Elf64_Verneed` records, with `vn_file` at byte 4 and `vn_aux` at 8. Each lists
/// `Elf64_Vernaux` records, with `vna_flags` at 4, `vna_other` at 6 and `vna_name` at 8.
fn parse_requirements(
    table: &[u8],
    versions: &mut Vec<SymbolVersion>,
) -> Result<(), scroll::Error> {
    for library in linked_list(table, 12) {
        let library = library?;
        let first = library.pread_with::<u32>(8, LE)? as usize;
        let names = library.get(first..).ok_or(scroll::Error::BadOffset(first))?;
        for entry in linked_list(names, 12).take(MAX_VERSIONS.saturating_sub(versions.len())) {
            let entry = entry?;
            versions.push(SymbolVersion {
                index: entry.pread_with::<u16>(6, LE)? & VERSYM_VERSION,
                name: entry.pread_with(8, LE)?,
                required_from: Some(library.pread_with(4, LE)?),
                weak: entry.pread_with::<u16>(4, LE)? & VER_FLG_WEAK != 0,
            });
        }
    }
    Ok(())
}

/// Iterates over records that store the distance to the next record at `link`. 0 ends the list.
fn linked_list(table: &[u8], link: usize) -> impl Iterator<Item = Result<&[u8], scroll::Error>> {
    let mut next = (!table.is_empty()).then_some(table);
    std::iter::from_fn(move || {
        let record = next.take()?;
        Some(record.pread_with::<u32>(link, LE).map(|distance| {
            if distance != 0 {
                next = Some(record.get(distance as usize..).unwrap_or_default());
            }
            record
        }))
    })
}
