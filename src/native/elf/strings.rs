//! The dynamic string table. A large one is read a page at a time, as it is used: cuSPARSELt's
//! holds 25 MB, of which a load needs a few hundred names.

use std::borrow::Cow;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize, Serializer, ser};
use serde_bytes::ByteBuf;

use super::reading::string_at;
use super::{Damage, ElfError};
use crate::source::Blob;

/// A smaller table is read at once, so that its file need not stay open.
const PAGED_FROM: u64 = 2 << 20;
const PAGE: usize = 16 << 10;
/// How far a page reads on, to finish the string that crosses its end. Longer names are cut.
const OVERRUNS: [usize; 3] = [1 << 10, 16 << 10, 256 << 10];

/// Real objects import less than a megabyte of names.
const NAMES_LIMIT: usize = 64 << 20;

#[derive(Debug, Deserialize)]
#[serde(from = "ByteBuf")]
pub(super) enum Strings {
    Whole(Vec<u8>),
    Paged(Pages),
}

#[derive(Debug)]
pub(super) struct Pages {
    table: Blob,
    kept: Vec<OnceLock<Vec<u8>>>,
    /// The first read that failed. A lookup is too hot a path to return it.
    failure: OnceLock<ElfError>,
}

/// Any number of entries may name one long string, so a small file could take all memory.
#[derive(Default)]
pub(super) struct NameAllowance {
    spent: usize,
}

impl Strings {
    pub fn read(table: Blob) -> Result<Self, ElfError> {
        if table.len() < PAGED_FROM {
            return Ok(Self::Whole(table.read_all()?));
        }
        let kept = (0..table.len()).step_by(PAGE).map(|_| OnceLock::new()).collect();
        Ok(Self::Paged(Pages { table, kept, failure: OnceLock::new() }))
    }

    /// Empty if `offset` lies outside the table, or if there is a [`Self::failure`].
    pub fn at(&self, offset: usize) -> &[u8] {
        string_at(self.onward_from(offset), 0)
    }

    /// As comparing [`Self::at`] with `name`, without the search for the string's end.
    pub fn is_at(&self, offset: usize, name: &[u8]) -> bool {
        let rest = self.onward_from(offset).strip_prefix(name);
        rest.is_some_and(|rest| matches!(rest, [] | [0, ..]))
    }

    fn onward_from(&self, offset: usize) -> &[u8] {
        let rest = match self {
            Self::Whole(bytes) => bytes.get(offset..),
            Self::Paged(pages) => pages.kept.get(offset / PAGE).and_then(|page| {
                page.get_or_init(|| pages.read(offset / PAGE)).get(offset % PAGE..)
            }),
        };
        rest.unwrap_or_default()
    }

    /// Visits the strings at sorted offsets, and keeps no page for it.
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
        // A damaged table may name an offset past its own end, which no read is to blame for.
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

impl From<ByteBuf> for Strings {
    fn from(bytes: ByteBuf) -> Self {
        Self::Whole(bytes.into_vec())
    }
}

impl Serialize for Strings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.whole().map_err(ser::Error::custom)?)
    }
}

impl PartialEq for Strings {
    fn eq(&self, other: &Self) -> bool {
        self.whole() == other.whole()
    }
}

impl NameAllowance {
    pub fn spend<'a>(&mut self, name: &'a [u8]) -> Result<&'a [u8], ElfError> {
        self.spent += name.len();
        let too_long = ElfError::Malformed(Damage::NamesTooLong);
        (self.spent <= NAMES_LIMIT).then_some(name).ok_or(too_long)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_name_cannot_be_asked_for_without_end() {
        let (name, mut allowance) = (vec![b'a'; 1 << 20], NameAllowance::default());
        assert_eq!((0..100).filter(|_| allowance.spend(&name).is_ok()).count(), 64);
    }

    #[test]
    fn names_that_cross_a_page_are_whole() {
        let names: Vec<_> = (1..2200).map(|len| vec![b'a' + (len % 26) as u8; len]).collect();
        let strings = Strings::read(Blob::from_bytes(&names.join(&0))).unwrap();
        assert!(matches!(strings, Strings::Paged(_)));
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
