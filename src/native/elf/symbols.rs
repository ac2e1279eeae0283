//! The dynamic symbol table, and glibc's rules for which definition satisfies a reference.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use goblin::elf::dynamic::{DT_STRSZ, DT_STRTAB, DT_SYMTAB, DT_VERSYM};
use goblin::elf::section_header::{SHN_ABS, SHN_UNDEF};
use goblin::elf::sym::{self, Sym, sym64::SIZEOF_SYM};
use goblin::elf::symver::{VERSYM_HIDDEN, VERSYM_VERSION};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::dynamic::Image;
use super::hash::{HashTable, SymbolKey, gnu_hash};
use super::strings::{NameAllowance, Strings};
use super::versions::{self, SymbolVersion};
use super::{Damage, ElfError, relocations};

/// An object's imports and exports, with their versions.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Symbols {
    strings: Strings,
    entries: Vec<Entry>,
    /// Each undefined symbol, after its index and its GNU hash.
    imports: Vec<(u32, u32, Entry)>,
    versions: Vec<SymbolVersion>,
    hash_table: HashTable,
}

/// What binding needs of a symbol: a third of its size in the file.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Entry {
    name: u32,
    version: u16,
    role: Role,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Role {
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
    pub fn named(name: &'a str) -> Self {
        let name = name.as_bytes();
        Self { index: 0, name, version: None, weak: false, hash: gnu_hash(name) }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.name).into_owned()
    }
}

impl Symbols {
    pub(super) fn read(image: &Image) -> Result<Self, ElfError> {
        let required = |tag| image.value(tag).ok_or(ElfError::Malformed(Damage::NoSymbolTable));
        let strings = Strings::read(image.table(required(DT_STRTAB)?, required(DT_STRSZ)?)?)?;
        let hash_table = HashTable::read(image)?;
        let count = match hash_table.symbol_count() {
            Some(count) => count,
            None => relocations::in_image(image)?.last().map_or(0, |&last| u64::from(last) + 1),
        };
        let table = image.bytes(required(DT_SYMTAB)?, count * SIZEOF_SYM as u64)?;
        let version_table = image.value(DT_VERSYM).map(|at| image.bytes(at, count * 2));
        let version_table = version_table.transpose()?.unwrap_or_default();
        let version_indices = version_table.as_chunks().0.iter().copied().map(u16::from_le_bytes);

        let entries: Vec<_> = table
            .as_chunks()
            .0
            .iter()
            .map(parse_symbol)
            .zip(version_indices.chain(std::iter::repeat(1)))
            .map(|(sym, version)| Entry { name: sym.st_name as u32, version, role: role(&sym) })
            .collect();
        let mut allowance = NameAllowance::default();
        let imports = (0..)
            .zip(&entries)
            .filter(|(_, entry)| matches!(entry.role, Role::Import | Role::WeakImport))
            .map(|(index, entry)| {
                Ok((index, gnu_hash(allowance.spend(symbol_name(&strings, entry))?), *entry))
            })
            .collect::<Result<_, ElfError>>()?;
        Ok(Self { strings, entries, imports, versions: versions::read(image)?, hash_table })
    }

    pub(super) fn with_every_name(self) -> Result<Self, ElfError> {
        Ok(Self { strings: Strings::Whole(self.strings.whole()?.into_owned()), ..self })
    }

    /// Names are read as they are needed. Once that has failed, no answer from here can be trusted.
    pub fn read_failure(&self) -> Option<&ElfError> {
        self.strings.failure()
    }

    pub fn imports(&self) -> impl ExactSizeIterator<Item = Import<'_>> {
        self.imports.iter().map(|(index, hash, entry)| Import {
            index: *index,
            name: symbol_name(&self.strings, entry),
            version: self.version(entry).and_then(|version| self.as_need(version)),
            weak: entry.role == Role::WeakImport,
            hash: *hash,
        })
    }

    /// The exported names that are `wanted`. This reads the whole string table, from first to last.
    pub fn exports(&self, wanted: impl Fn(&[u8]) -> bool) -> Vec<String> {
        let exported = self.entries.iter().filter(|entry| entry.role == Role::Export);
        let mut offsets: Vec<_> = exported.map(|entry| entry.name as usize).collect();
        offsets.sort_unstable();
        let mut names = Vec::new();
        self.strings.scan(&offsets, |name| {
            names.extend(wanted(name).then(|| String::from_utf8_lossy(name).into_owned()));
        });
        names
    }

    pub fn export_keys(&self) -> Vec<SymbolKey> {
        let exported = self.entries.iter().filter(|entry| entry.role == Role::Export);
        let of_names = exported.map(|entry| SymbolKey::of(symbol_name(&self.strings, entry)));
        self.hash_table.keys().unwrap_or_else(|| of_names.collect())
    }

    pub fn refers_to(&self, name: &str) -> bool {
        let Import { name, hash, .. } = Import::named(name);
        self.imports.iter().any(|it| it.1 == hash && self.strings.is_at(it.2.name as usize, name))
    }

    /// Whether the loader would bind `import` to a definition here.
    pub fn satisfies(&self, import: &Import) -> bool {
        self.hash_table.any(import.name, import.hash, |index| {
            self.entries.get(index).is_some_and(|entry| {
                entry.role == Role::Export
                    && self.strings.is_at(entry.name as usize, import.name)
                    && self.version_fits(entry, import)
            })
        })
    }

    pub fn defines(&self, name: &str) -> bool {
        self.satisfies(&Import::named(name))
    }

    /// The versions without which the loader refuses this object.
    pub fn required_versions(&self) -> impl Iterator<Item = VersionNeed<'_>> {
        self.versions
            .iter()
            .filter(|version| !version.weak)
            .filter_map(|version| self.as_need(version))
    }

    pub fn defined_versions(&self) -> impl Iterator<Item = &[u8]> {
        let defined = self.versions.iter().filter(|version| version.required_of.is_none());
        defined.map(|version| self.string(version.name))
    }

    /// A library that defines no version at all is taken to have every one.
    pub fn provides_version(&self, name: &[u8]) -> bool {
        let mut defined = self.versions.iter().filter(|it| it.required_of.is_none()).peekable();
        defined.peek().is_none() || defined.any(|it| self.strings.is_at(it.name as usize, name))
    }

    fn version_fits(&self, definition: &Entry, import: &Import) -> bool {
        let hidden = definition.version & VERSYM_HIDDEN != 0;
        match (import.version, self.version(definition)) {
            (Some(wanted), Some(defined)) => self.strings.is_at(defined.name as usize, wanted.name),
            (Some(_), None) => !hidden,
            // An unversioned reference takes the oldest version, at index 2, or the default one.
            (None, _) => !hidden || definition.version & VERSYM_VERSION <= 2,
        }
    }

    fn version(&self, entry: &Entry) -> Option<&SymbolVersion> {
        let index = entry.version & VERSYM_VERSION;
        let position = self.versions.binary_search_by_key(&index, |version| version.index).ok()?;
        Some(&self.versions[position])
    }

    fn as_need(&self, version: &SymbolVersion) -> Option<VersionNeed<'_>> {
        let library = OsStr::from_bytes(self.string(version.required_of?));
        Some(VersionNeed { name: self.string(version.name), library })
    }

    fn string(&self, offset: u32) -> &[u8] {
        self.strings.at(offset as usize)
    }

    /// The strings that dynamic tags point at.
    pub(super) fn os_strings(
        &self,
        offsets: impl Iterator<Item = u64>,
    ) -> Result<Vec<OsString>, ElfError> {
        let mut allowance = NameAllowance::default();
        let names = offsets.map(|offset| allowance.spend(self.strings.at(offset as usize)));
        names.map_ok(|name| OsStr::from_bytes(name).to_owned()).collect()
    }
}

fn symbol_name<'a>(strings: &'a Strings, entry: &Entry) -> &'a [u8] {
    strings.at(entry.name as usize)
}

/// goblin's own parser decides width and byte order for each field, which is too slow for the
/// million symbols of an environment.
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

fn role(symbol: &Sym) -> Role {
    let section = symbol.st_shndx as u32;
    let has_address =
        symbol.st_value != 0 || section == SHN_ABS || symbol.st_type() == sym::STT_TLS;
    let hidden = matches!(symbol.st_visibility(), sym::STV_HIDDEN | sym::STV_INTERNAL);
    match (symbol.st_bind(), section) {
        (sym::STB_LOCAL, _) => Role::Private,
        (sym::STB_WEAK, SHN_UNDEF) => Role::WeakImport,
        (_, SHN_UNDEF) => Role::Import,
        _ if has_address && !hidden => Role::Export,
        _ => Role::Private,
    }
}
