//! Finds an object's dynamic symbols from only the first bytes of its file.
//!
//! Linkers put the symbol and string tables at the start of a file, but the dynamic section that
//! locates them at its end. A deflated file can only be read from the start, so both tables are
//! recognised by their shape instead. Nothing is found in a file that patchelf has rearranged.

use goblin::elf::header::ELFMAG;
use goblin::elf::section_header::{SHN_LORESERVE, SHN_UNDEF};
use goblin::elf::sym::{self, Sym, sym64::SIZEOF_SYM};
use scroll::Pread;

use super::reading::{CONTEXT, string_at};

/// The most candidate tables to try. Zeros in a hash table can look like a symbol table's start.
const MAX_FALSE_STARTS: usize = 8;
/// Fewer entries could match by chance. Every object that links to a library has more.
const MIN_SYMBOLS: usize = 4;
const MAX_SECTIONS: usize = 1000;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct ElfHead {
    /// The imported symbols, except weak imports, which need not resolve.
    pub imports: Vec<String>,
    pub exports: Vec<String>,
    /// The libraries that the object links to, and its own SONAME.
    pub libraries: Vec<String>,
}

impl ElfHead {
    /// Returns `None` unless `bytes` contains both tables in full.
    pub fn find(bytes: &[u8]) -> Option<Self> {
        bytes.strip_prefix(ELFMAG)?;
        let null_symbols =
            (0..bytes.len()).step_by(8).filter_map(|at| bytes[at..].strip_prefix(&[0; SIZEOF_SYM]));
        let tables = null_symbols.map(|rest| (parse_symbols(rest), rest));
        let tables = tables.filter(|(symbols, _)| symbols.len() >= MIN_SYMBOLS);
        tables.take(MAX_FALSE_STARTS).find_map(|(symbols, rest)| {
            let strings = find_string_table(&rest[symbols.len() * SIZEOF_SYM..], &symbols)?;
            Some(Self::from_tables(&symbols, strings))
        })
    }

    fn from_tables(symbols: &[Sym], strings: &[u8]) -> Self {
        let text = |name: &[u8]| String::from_utf8_lossy(name).into_owned();
        let names = |is_wanted: fn(&&Sym) -> bool| {
            let wanted = symbols.iter().filter(is_wanted);
            wanted.map(|symbol| text(string_at(strings, symbol.st_name))).collect()
        };
        let all = strings.split(|&byte| byte == 0).filter(|name| name.starts_with(b"lib"));
        Self {
            imports: names(|it| is_undefined(it) && it.st_bind() == sym::STB_GLOBAL),
            exports: names(|it| !is_undefined(it) && it.st_bind() != sym::STB_LOCAL),
            libraries: all.map(text).filter(|name| name.contains(".so")).collect(),
        }
    }
}

fn parse_symbols(bytes: &[u8]) -> Vec<Sym> {
    let entries = bytes.chunks_exact(SIZEOF_SYM).map(|entry| entry.pread_with(0, CONTEXT).ok());
    entries.map_while(|symbol| symbol.filter(is_plausible)).collect()
}

fn is_plausible(symbol: &Sym) -> bool {
    let has_known_binding = match symbol.st_bind() {
        // Named local symbols occur only in the static symbol table, which lists no libraries.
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

/// Finds the string table: the position at which the symbols' offsets point to the starts of names.
/// Linkers let a name share the tail of a longer name, so not every offset has to.
fn find_string_table<'a>(bytes: &'a [u8], symbols: &[Sym]) -> Option<&'a [u8]> {
    let offsets: Vec<_> = symbols.iter().map(|it| it.st_name).filter(|&name| name != 0).collect();
    let (sample, last) = (&offsets[..offsets.len().min(32)], *offsets.iter().max()?);
    let mut starts = memchr::memchr_iter(0, bytes).map(|start| &bytes[start..]);
    let table = starts.find(|table| {
        let is_name = |&offset: &usize| table.get(offset).is_some_and(u8::is_ascii_graphic);
        let name_starts = sample.iter().filter(|&&offset| table[offset - 1] == 0);
        is_name(&1) && sample.iter().all(is_name) && 4 * name_starts.count() > 3 * sample.len()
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

    /// Uses this machine's libraries as samples of real linkers' output.
    #[test]
    fn matches_full_parse_or_finds_nothing() {
        let files = glob::glob("/usr/lib*/**/lib[a-f]*.so.*").unwrap().flatten();
        let mut found = 0;
        for path in files.filter(|path| !path.is_symlink()).take(60) {
            let blob = Blob::open(&path).unwrap();
            let Ok(object) = Object::read(&blob) else { continue };
            let imports = object.symbols.imports().filter(|import| !import.weak);
            let imports: BTreeSet<_> = imports.map(|import| import.text()).collect();
            for len in [100, 1 << 10, 3 << 10, 20 << 10, 1 << 20] {
                let Some(head) = ElfHead::find(&blob.prefix(len).unwrap()) else { continue };
                assert_eq!(BTreeSet::from_iter(head.imports), imports, "{path:?} {len}");
                let mut needed = object.needed_names().filter(|name| name.starts_with("lib"));
                assert!(needed.all(|name| head.libraries.contains(&name.into())));
                found += 1;
            }
        }
        assert!(found >= 5, "{found}");
    }
}
