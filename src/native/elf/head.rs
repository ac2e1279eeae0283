//! The names that an object imports, from its first bytes alone.
//!
//! Linkers put the dynamic symbols and their names at the start of a file, and the section that says
//! where they are at its end. A deflated file can only be read from the start, so here both tables
//! are known by their shape. A file that patchelf has rearranged gives nothing.

use goblin::elf::header::ELFMAG;
use goblin::elf::section_header::{SHN_LORESERVE, SHN_UNDEF};
use goblin::elf::sym::{self, Sym, sym64::SIZEOF_SYM};
use scroll::Pread;

use super::reading::{CONTEXT, string_at};

/// Zeros in a hash table can look like the start of the symbols, but not this often.
const MAX_FALSE_STARTS: usize = 8;
/// Fewer entries could be chance. Every object that links to anything has more.
const LEAST_SYMBOLS: usize = 4;
const MAX_SECTIONS: usize = 1000;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Head {
    /// Without the weak ones, which need not bind.
    pub imports: Vec<String>,
    pub exports: Vec<String>,
    /// Those that it links to, and its own SONAME.
    pub libraries: Vec<String>,
}

impl Head {
    /// `None` unless both tables are whole in `bytes`.
    pub fn find(bytes: &[u8]) -> Option<Self> {
        bytes.strip_prefix(ELFMAG)?;
        let null_symbols =
            (0..bytes.len()).step_by(8).filter_map(|at| bytes[at..].strip_prefix(&[0; SIZEOF_SYM]));
        let tables = null_symbols.map(|rest| (symbols_at(rest), rest));
        let tables = tables.filter(|(symbols, _)| symbols.len() >= LEAST_SYMBOLS);
        tables.take(MAX_FALSE_STARTS).find_map(|(symbols, rest)| {
            let strings = strings_in(&rest[symbols.len() * SIZEOF_SYM..], &symbols)?;
            Some(Self::of(&symbols, strings))
        })
    }

    fn of(symbols: &[Sym], strings: &[u8]) -> Self {
        let text = |name: &[u8]| String::from_utf8_lossy(name).into_owned();
        let names = |is_wanted: fn(&&Sym) -> bool| {
            symbols
                .iter()
                .filter(is_wanted)
                .map(|it| text(string_at(strings, it.st_name)))
                .collect()
        };
        let all = strings.split(|&byte| byte == 0).filter(|name| name.starts_with(b"lib"));
        Self {
            imports: names(|it| is_undefined(it) && it.st_bind() == sym::STB_GLOBAL),
            exports: names(|it| !is_undefined(it) && it.st_bind() != sym::STB_LOCAL),
            libraries: all.map(text).filter(|name| name.contains(".so")).collect(),
        }
    }
}

fn symbols_at(bytes: &[u8]) -> Vec<Sym> {
    let entries = bytes.chunks_exact(SIZEOF_SYM).map(|entry| entry.pread_with(0, CONTEXT).ok());
    entries.map_while(|symbol| symbol.filter(is_plausible)).collect()
}

fn is_plausible(symbol: &Sym) -> bool {
    let has_known_binding = match symbol.st_bind() {
        // Only the static table, which has no libraries beside it, names its local symbols.
        sym::STB_LOCAL => symbol.st_name == 0 && symbol.st_type() == sym::STT_SECTION,
        sym::STB_GLOBAL | sym::STB_WEAK | sym::STB_GNU_UNIQUE => symbol.st_name != 0,
        _ => false,
    };
    has_known_binding
        && !(MAX_SECTIONS..SHN_LORESERVE as usize).contains(&symbol.st_shndx)
        && symbol.st_value >> 40 == 0
        && symbol.st_size >> 32 == 0
}

fn is_undefined(symbol: &Sym) -> bool {
    symbol.st_shndx == SHN_UNDEF as usize
}

/// The one run of strings in which the symbols' offsets lead to the starts of names. Linkers let a
/// name share the end of a longer one, so only most of them do.
fn strings_in<'a>(bytes: &'a [u8], symbols: &[Sym]) -> Option<&'a [u8]> {
    let offsets: Vec<_> = symbols.iter().map(|it| it.st_name).filter(|&name| name != 0).collect();
    let (sample, last) = (&offsets[..offsets.len().min(32)], *offsets.iter().max()?);
    let mut starts = memchr::memchr_iter(0, bytes).map(|start| &bytes[start..]);
    let table = starts.find(|table| {
        let is_name = |&offset: &usize| table.get(offset).is_some_and(u8::is_ascii_graphic);
        is_name(&1)
            && sample.iter().all(is_name)
            && 4 * sample.iter().filter(|&&offset| table[offset - 1] == 0).count()
                > 3 * sample.len()
    })?;
    let is_past_the_end = |pair: &[u8]| pair[0] == 0 && !pair[1].is_ascii_graphic();
    Some(&table[..last + table.get(last..)?.windows(2).position(is_past_the_end)?])
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::native::elf::Object;
    use crate::source::Blob;

    /// This machine's own libraries come from real linkers.
    #[test]
    fn a_head_agrees_with_the_whole_file_or_says_nothing() {
        let files = glob::glob("/usr/lib*/**/lib[a-f]*.so.*").unwrap().flatten();
        let mut found = 0;
        for path in files.filter(|path| !path.is_symlink()).take(60) {
            let blob = Blob::open(&path).unwrap();
            let Ok(object) = Object::read(&blob) else { continue };
            let imports = object.symbols.imports().filter(|import| !import.weak);
            let imports: BTreeSet<_> = imports.map(|import| import.text()).collect();
            for len in [100, 1 << 10, 3 << 10, 20 << 10, 1 << 20] {
                let Some(head) = Head::find(&blob.prefix(len).unwrap()) else { continue };
                assert_eq!(BTreeSet::from_iter(head.imports), imports, "{path:?} {len}");
                assert!(
                    object
                        .needed_names()
                        .filter(|it| it.starts_with("lib"))
                        .all(|it| head.libraries.contains(&it.into()))
                );
                found += 1;
            }
        }
        assert!(found >= 5, "{found}");
    }
}
