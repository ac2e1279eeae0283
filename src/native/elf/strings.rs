//! The dynamic string table. A large table is read on demand, a page at a time: cuSPARSELt's is 25
//! MB, and a load needs only a few hundred of its names.

use std::borrow::Cow;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize, Serializer, ser};
use serde_bytes::ByteBuf;

use super::reading::string_at;
use super::{ElfError, MalformedPart};
use crate::source::Blob;

/// A smaller table is read at once, so that its file need not stay open.
const MIN_PAGED_LEN: u64 = 2 << 20;
const PAGE: usize = 16 << 10;
/// How far to read past a page to finish its last string, tried in turn. Longer names are cut.
const OVERRUNS: [usize; 3] = [1 << 10, 16 << 10, 256 << 10];

/// Real objects import less than a megabyte of names.
const MAX_NAMES_LEN: usize = 64 << 20;

#[derive(Debug, Deserialize)]
#[serde(from = "ByteBuf")]
pub(super) enum StringTable {
    Whole(Vec<u8>),
    Paged(Pages),
}

#[derive(Debug)]
pub(super) struct Pages {
    table: Blob,
    cached: Vec<OnceLock<Vec<u8>>>,
    /// The first failed read. Lookups are too hot a path to return errors themselves.
    failure: OnceLock<ElfError>,
}

/// Limits the total length of the names that are read. Any number of entries may point to one long
/// string, so a small file could otherwise exhaust memory.
#[derive(Default)]
pub(super) struct NameBudget {
    spent: usize,
}

impl StringTable {
    pub fn read(table: Blob) -> Result<Self, ElfError> {
        if table.len() < MIN_PAGED_LEN {
            return Ok(Self::Whole(table.read_all()?));
        }
        let cached = (0..table.len()).step_by(PAGE).map(|_| OnceLock::new()).collect();
        Ok(Self::Paged(Pages { table, cached, failure: OnceLock::new() }))
    }

    /// Returns the string at `offset`, which is empty if out of bounds or if the read fails.
    pub fn at(&self, offset: usize) -> &[u8] {
        string_at(self.bytes_from(offset), 0)
    }

    /// Returns whether the string at `offset` is `name`, without searching for the string's end.
    pub fn is_at(&self, offset: usize, name: &[u8]) -> bool {
        let rest = self.bytes_from(offset).strip_prefix(name);
        rest.is_some_and(|rest| matches!(rest, [] | [0, ..]))
    }

    fn bytes_from(&self, offset: usize) -> &[u8] {
        let rest = match self {
            Self::Whole(bytes) => bytes.get(offset..),
            Self::Paged(pages) => pages.cached.get(offset / PAGE).and_then(|page| {
                page.get_or_init(|| pages.read(offset / PAGE)).get(offset % PAGE..)
            }),
        };
        rest.unwrap_or_default()
    }

    /// Calls `visit` with the string at each of the sorted `offsets`, without caching any page.
    pub fn scan(&self, offsets: &[usize], mut visit: impl FnMut(&[u8])) {
        let Self::Paged(pages) = self else {
            return offsets.iter().for_each(|&offset| visit(self.at(offset)));
        };
        for neighbours in offsets.chunk_by(|a, b| a / PAGE == b / PAGE) {
            let page = pages.read(neighbours[0] / PAGE);
            neighbours.iter().for_each(|offset| visit(string_at(&page, offset % PAGE)));
        }
    }

    pub fn failure(&self) -> Option<&ElfError> {
        match self {
            Self::Whole(_) => None,
            Self::Paged(pages) => pages.failure.get(),
        }
    }

    pub fn whole(&self) -> Result<Cow<'_, [u8]>, ElfError> {
        Ok(match self {
            Self::Whole(bytes) => bytes.into(),
            Self::Paged(pages) => pages.table.read_all()?.into(),
        })
    }
}

impl Pages {
    fn read(&self, number: usize) -> Vec<u8> {
        let start = (number * PAGE) as u64;
        let mut page = Vec::new();
        // An offset past the end of a damaged table must not count as a failed read.
        for overrun in OVERRUNS.into_iter().filter(|_| start < self.table.len()) {
            page = self.table.read_up_to(start, (PAGE + overrun) as u64).unwrap_or_else(|error| {
                self.failure.get_or_init(|| error.into());
                Vec::new()
            });
            if page.get(PAGE..).is_none_or(|beyond| beyond.contains(&0)) {
                break;
            }
        }
        page
    }
}

impl From<ByteBuf> for StringTable {
    fn from(bytes: ByteBuf) -> Self {
        Self::Whole(bytes.into_vec())
    }
}

impl Serialize for StringTable {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.whole().map_err(ser::Error::custom)?)
    }
}

impl PartialEq for StringTable {
    fn eq(&self, other: &Self) -> bool {
        self.whole() == other.whole()
    }
}

impl NameBudget {
    pub fn spend<'a>(&mut self, name: &'a [u8]) -> Result<&'a [u8], ElfError> {
        self.spent += name.len();
        let too_long = ElfError::Malformed(MalformedPart::NamesTooLong);
        (self.spent <= MAX_NAMES_LEN).then_some(name).ok_or(too_long)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_total_length_of_names() {
        let (name, mut budget) = (vec![b'a'; 1 << 20], NameBudget::default());
        assert_eq!((0..100).filter(|_| budget.spend(&name).is_ok()).count(), 64);
    }

    #[test]
    fn reads_names_across_page_boundaries() {
        let names: Vec<_> = (1..2200).map(|len| vec![b'a' + (len % 26) as u8; len]).collect();
        let strings = StringTable::read(Blob::from_bytes(&names.join(&0))).unwrap();
        assert!(matches!(strings, StringTable::Paged(_)));
        let next = |offset: &mut usize, name: &Vec<u8>| {
            Some(std::mem::replace(offset, *offset + name.len() + 1))
        };
        let offsets: Vec<_> = names.iter().scan(0, next).collect();
        assert!(offsets.iter().map(|&offset| strings.at(offset)).eq(&names));
        let mut scanned = Vec::new();
        strings.scan(&offsets, |name| scanned.push(name.to_vec()));
        assert!(scanned == names);
        assert_eq!(strings.at(usize::MAX), b"");
        strings.scan(&[usize::MAX], |name| assert_eq!(name, b""));
        assert_eq!(strings.failure(), None);
    }
}
