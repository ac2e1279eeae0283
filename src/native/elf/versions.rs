//! The symbol versions that an object defines and requires, read through the `DT_VER*` tags.

use goblin::elf::dynamic::{DT_VERDEF, DT_VERDEFNUM, DT_VERNEED, DT_VERNEEDNUM};
use goblin::elf::symver::{VER_FLG_BASE, VER_FLG_WEAK, VERSYM_VERSION};
use scroll::{LE, Pread};
use serde::{Deserialize, Serialize};

use super::dynamic::Image;
use super::{Damage, ElfError};

/// An index has 15 bits, so no sound file has more.
const MAX_VERSIONS: usize = 1 << 15;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SymbolVersion {
    pub index: u16,
    /// An offset in the string table, as is `required_of`.
    pub name: u32,
    /// The library that must define it; `None` for a version defined here.
    pub required_of: Option<u32>,
    pub weak: bool,
}

/// Sorted by index. The base version, which only repeats the library's name, is left out.
pub(super) fn read(image: &Image) -> Result<Vec<SymbolVersion>, ElfError> {
    // Neither table has a size: this leaves each entry more room than a linker uses.
    let table = |address_tag, count_tag, room: u64| match image.value(address_tag) {
        Some(address) => {
            let count = image.value(count_tag).unwrap_or(0).min(1024);
            image.bytes_up_to(address, 2048 + count * room)
        }
        None => Ok(Vec::new()),
    };
    let mut versions = Vec::new();
    definitions(&table(DT_VERDEF, DT_VERDEFNUM, 128)?, &mut versions)
        .and(requirements(&table(DT_VERNEED, DT_VERNEEDNUM, 512)?, &mut versions))
        .map_err(|_| ElfError::Malformed(Damage::VersionTable))?;
    versions.sort_by_key(|version| version.index);
    Ok(versions)
}

fn definitions(table: &[u8], versions: &mut Vec<SymbolVersion>) -> Result<(), scroll::Error> {
    for entry in linked_list(table, 16) {
        let entry = entry?;
        if entry.pread_with::<u16>(2, LE)? & VER_FLG_BASE == 0 {
            let first_name = entry.pread_with::<u32>(12, LE)? as usize;
            versions.push(SymbolVersion {
                index: entry.pread_with::<u16>(4, LE)? & VERSYM_VERSION,
                name: entry.pread_with(first_name, LE)?,
                required_of: None,
                weak: false,
            });
        }
    }
    Ok(())
}

fn requirements(table: &[u8], versions: &mut Vec<SymbolVersion>) -> Result<(), scroll::Error> {
    for library in linked_list(table, 12) {
        let library = library?;
        let first = library.pread_with::<u32>(8, LE)? as usize;
        let names = library.get(first..).ok_or(scroll::Error::BadOffset(first))?;
        for entry in linked_list(names, 12).take(MAX_VERSIONS.saturating_sub(versions.len())) {
            let entry = entry?;
            versions.push(SymbolVersion {
                index: entry.pread_with::<u16>(6, LE)? & VERSYM_VERSION,
                name: entry.pread_with(8, LE)?,
                required_of: Some(library.pread_with(4, LE)?),
                weak: entry.pread_with::<u16>(4, LE)? & VER_FLG_WEAK != 0,
            });
        }
    }
    Ok(())
}

/// Walks records that each hold, at `link`, the distance to the next; 0 ends the list.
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
