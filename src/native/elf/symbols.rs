//! The dynamic symbol table, and glibc's rules for which definition satisfies a reference.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use goblin::elf::dynamic::{DT_STRSZ, DT_STRTAB, DT_SYMTAB, DT_VERSYM};
use goblin::elf::section_header::{SHN_ABS, SHN_UNDEF};
use goblin::elf::sym::{self, Sym, sym64::SIZEOF_SYM};
use goblin::elf::symver::{VER_NDX_GLOBAL, VERSYM_HIDDEN, VERSYM_VERSION};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::dynamic::ElfFile;
use super::hash::{HashTable, SymbolKey, gnu_hash};
use super::strings::{NameBudget, StringTable};
use super::versions::{self, SymbolVersion};
use super::{ElfError, MalformedPart, relocations};

/// An object's imports and exports, with their versions.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Symbols {
    strings: StringTable,
    entries: Vec<Symbol>,
    /// The undefined symbols, as `(index in the table, GNU hash, entry)`.
    imports: Vec<(u32, u32, Symbol)>,
    versions: Vec<SymbolVersion>,
    hash_table: HashTable,
}

/// The parts of a symbol that binding needs, in a third of the symbol's size in the file.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Symbol {
    name: u32,
    version: u16,
    kind: SymbolKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum SymbolKind {
    Export,
    Import,
    WeakImport,
    Private,
}

/// A symbol that an object expects another to define.
#[derive(Debug, Clone, Copy)]
pub struct Import<'a> {
    pub index: u32,
    pub name: &'a [u8],
    pub version: Option<VersionNeed<'a>>,
    pub weak: bool,
    hash: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct VersionNeed<'a> {
    pub name: &'a [u8],
    pub library: &'a OsStr,
}

impl<'a> Import<'a> {
    pub fn from_name(name: &'a str) -> Self {
        let name = name.as_bytes();
        Self { index: 0, name, version: None, weak: false, hash: gnu_hash(name) }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.name).into_owned()
    }
}

impl Symbols {
    pub(super) fn read(file: &ElfFile) -> Result<Self, ElfError> {
        let required =
            |tag| file.value(tag).ok_or(ElfError::Malformed(MalformedPart::NoSymbolTable));
        let strings = StringTable::read(file.table(required(DT_STRTAB)?, required(DT_STRSZ)?)?)?;
        let hash_table = HashTable::read(file)?;
        let count = match hash_table.symbol_count() {
            Some(count) => count,
            None => {
                let used = relocations::used_symbols(file, |_| true)?;
                used.last().map_or(0, |&last| u64::from(last) + 1)
            }
        };
        let table = file.bytes(required(DT_SYMTAB)?, count * SIZEOF_SYM as u64)?;
        let version_table = file.value(DT_VERSYM).map(|at| file.bytes(at, count * 2));
        let version_table = version_table.transpose()?.unwrap_or_default();
        let version_indices = version_table.as_chunks().0.iter().copied().map(u16::from_le_bytes);

        let symbols = table.as_chunks().0.iter().map(parse_symbol);
        let entries: Vec<_> = symbols
            .zip(version_indices.chain(std::iter::repeat(VER_NDX_GLOBAL)))
            .map(|(it, version)| Symbol { name: it.st_name as u32, version, kind: classify(&it) })
            .collect();
        let mut budget = NameBudget::default();
        let imports = (0..)
            .zip(&entries)
            .filter(|(_, entry)| matches!(entry.kind, SymbolKind::Import | SymbolKind::WeakImport))
            .map(|(index, entry)| {
                Ok((index, gnu_hash(budget.spend(symbol_name(&strings, entry))?), *entry))
            })
            .collect::<Result<_, ElfError>>()?;
        Ok(Self { strings, entries, imports, versions: versions::read(file)?, hash_table })
    }

    pub(super) fn read_all_names(self) -> Result<Self, ElfError> {
        Ok(Self { strings: StringTable::Whole(self.strings.whole()?.into_owned()), ..self })
    }

    /// Returns the first error from reading names on demand. Lookups are unreliable after one.
    pub fn read_failure(&self) -> Option<&ElfError> {
        self.strings.failure()
    }

    pub fn imports(&self) -> impl ExactSizeIterator<Item = Import<'_>> {
        self.imports.iter().map(|(index, hash, entry)| Import {
            index: *index,
            name: symbol_name(&self.strings, entry),
            version: self.version(entry).and_then(|version| self.version_need(version)),
            weak: entry.kind == SymbolKind::WeakImport,
            hash: *hash,
        })
    }

    /// Returns the exported names that are `wanted`. This scans the whole string table.
    pub fn exports(&self, wanted: impl Fn(&[u8]) -> bool) -> Vec<String> {
        let exported = self.entries.iter().filter(|entry| entry.kind == SymbolKind::Export);
        let offsets = exported.map(|entry| entry.name as usize).sorted_unstable().collect_vec();
        let mut names = Vec::new();
        self.strings.scan(&offsets, |name| {
            names.extend(wanted(name).then(|| String::from_utf8_lossy(name).into_owned()));
        });
        names
    }

    pub fn export_keys(&self) -> Vec<SymbolKey> {
        let exported = self.entries.iter().filter(|entry| entry.kind == SymbolKind::Export);
        let computed_keys =
            exported.map(|entry| SymbolKey::from_name(symbol_name(&self.strings, entry)));
        self.hash_table.keys().unwrap_or_else(|| computed_keys.collect())
    }

    pub fn has_import(&self, name: &str) -> bool {
        let Import { name, hash, .. } = Import::from_name(name);
        self.imports.iter().any(|it| it.1 == hash && self.strings.is_at(it.2.name as usize, name))
    }

    /// Returns whether the loader would bind `import` to a definition in this object.
    pub fn satisfies(&self, import: &Import) -> bool {
        self.hash_table.any(import.name, import.hash, |index| {
            self.entries.get(index).is_some_and(|entry| {
                entry.kind == SymbolKind::Export
                    && self.strings.is_at(entry.name as usize, import.name)
                    && self.version_matches(entry, import)
            })
        })
    }

    pub fn defines(&self, name: &str) -> bool {
        self.satisfies(&Import::from_name(name))
    }

    /// Returns the symbol versions that must exist for this object to load.
    pub fn required_versions(&self) -> impl Iterator<Item = VersionNeed<'_>> {
        let required = self.versions.iter().filter(|version| !version.weak);
        required.filter_map(|version| self.version_need(version))
    }

    pub fn defined_versions(&self) -> impl Iterator<Item = &[u8]> {
        let defined = self.versions.iter().filter(|version| version.required_from.is_none());
        defined.map(|version| self.string(version.name))
    }

    /// Returns whether this version is defined. A library without any versions satisfies them all.
    pub fn provides_version(&self, name: &[u8]) -> bool {
        let mut defined = self.versions.iter().filter(|it| it.required_from.is_none()).peekable();
        defined.peek().is_none() || defined.any(|it| self.strings.is_at(it.name as usize, name))
    }

    fn version_matches(&self, definition: &Symbol, import: &Import) -> bool {
        let is_hidden = definition.version & VERSYM_HIDDEN != 0;
        match (import.version, self.version(definition)) {
            (Some(wanted), Some(defined)) => self.strings.is_at(defined.name as usize, wanted.name),
            (Some(_), None) => !is_hidden,
            // An unversioned reference takes the oldest version, at index 2, or the default one.
            (None, _) => !is_hidden || definition.version & VERSYM_VERSION <= 2,
        }
    }

    fn version(&self, entry: &Symbol) -> Option<&SymbolVersion> {
        let index = entry.version & VERSYM_VERSION;
        let position = self.versions.binary_search_by_key(&index, |version| version.index).ok()?;
        Some(&self.versions[position])
    }

    fn version_need(&self, version: &SymbolVersion) -> Option<VersionNeed<'_>> {
        let library = OsStr::from_bytes(self.string(version.required_from?));
        Some(VersionNeed { name: self.string(version.name), library })
    }

    fn string(&self, offset: u32) -> &[u8] {
        self.strings.at(offset as usize)
    }

    /// Returns the strings at `offsets`, which are the values of dynamic tags.
    pub(super) fn os_strings(
        &self,
        offsets: impl Iterator<Item = u64>,
    ) -> Result<Vec<OsString>, ElfError> {
        let mut budget = NameBudget::default();
        let names = offsets.map(|offset| budget.spend(self.strings.at(offset as usize)));
        names.map_ok(|name| OsStr::from_bytes(name).to_owned()).collect()
    }
}

fn symbol_name<'a>(strings: &'a StringTable, entry: &Symbol) -> &'a [u8] {
    strings.at(entry.name as usize)
}

/// Parses a symbol, except its size. goblin's parser checks the width and byte order for each
/// field, which is too slow for the million symbols of an environment.
fn parse_symbol(bytes: &[u8; SIZEOF_SYM]) -> Sym {
    let [n0, n1, n2, n3, st_info, st_other, s0, s1, value @ .., _, _, _, _, _, _, _, _] = *bytes;
    Sym {
        st_name: u32::from_le_bytes([n0, n1, n2, n3]) as usize,
        st_info,
        st_other,
        st_shndx: u16::from_le_bytes([s0, s1]).into(),
        st_value: u64::from_le_bytes(value),
        st_size: 0,
    }
}

fn classify(symbol: &Sym) -> SymbolKind {
    let section = symbol.st_shndx as u32;
    let has_address =
        symbol.st_value != 0 || section == SHN_ABS || symbol.st_type() == sym::STT_TLS;
    let is_hidden = matches!(symbol.st_visibility(), sym::STV_HIDDEN | sym::STV_INTERNAL);
    match (symbol.st_bind(), section) {
        (sym::STB_LOCAL, _) => SymbolKind::Private,
        (sym::STB_WEAK, SHN_UNDEF) => SymbolKind::WeakImport,
        (_, SHN_UNDEF) => SymbolKind::Import,
        _ if has_address && !is_hidden => SymbolKind::Export,
        _ => SymbolKind::Private,
    }
}
