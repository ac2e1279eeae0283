//! The dynamic string table. A large one is read a page at a time, as it is used: cuSPARSELt's
//! holds 25 MB, of which a load needs a few hundred names.

use std::sync::OnceLock;

use super::{ElfError, string_at};
use crate::source::Blob;

/// A smaller table is read at once, so that its file need not stay open.
const PAGED_FROM: u64 = 2 << 20;
const PAGE: usize = 16 << 10;
/// How far a page reads on, to finish the string that crosses its end. Longer names are cut.
const OVERRUNS: [usize; 3] = [1 << 10, 16 << 10, 256 << 10];

/// Real objects import less than a megabyte of names.
const NAMES_LIMIT: usize = 64 << 20;

#[derive(Debug)]
pub(super) enum Strings {
    Whole(Vec<u8>),
    Paged { table: Blob, pages: Vec<OnceLock<Vec<u8>>> },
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
        let pages = (0..table.len()).step_by(PAGE).map(|_| OnceLock::new()).collect();
        Ok(Self::Paged { table, pages })
    }

    /// Empty if `offset` lies outside the table, or the file has since been cut short.
    pub fn at(&self, offset: usize) -> &[u8] {
        match self {
            Self::Whole(bytes) => string_at(bytes, offset),
            Self::Paged { table, pages } => {
                let Some(page) = pages.get(offset / PAGE) else { return &[] };
                string_at(page.get_or_init(|| read_page(table, offset / PAGE)), offset % PAGE)
            }
        }
    }

    /// Visits the strings at sorted offsets, and keeps no page for it.
    pub fn scan(&self, offsets: &[usize], mut visit: impl FnMut(&[u8])) {
        let Self::Paged { table, .. } = self else {
            return offsets.iter().for_each(|&offset| visit(self.at(offset)));
        };
        for neighbours in offsets.chunk_by(|a, b| a / PAGE == b / PAGE) {
            let page = read_page(table, neighbours[0] / PAGE);
            neighbours.iter().for_each(|offset| visit(string_at(&page, offset % PAGE)));
        }
    }
}

impl NameAllowance {
    pub fn spend<'a>(&mut self, name: &'a [u8]) -> Result<&'a [u8], ElfError> {
        self.spent += name.len();
        let too_long = ElfError::Malformed("the names that it needs pass the limit of 64 MiB");
        (self.spent <= NAMES_LIMIT).then_some(name).ok_or(too_long)
    }
}

fn read_page(table: &Blob, number: usize) -> Vec<u8> {
    let mut page = Vec::new();
    for overrun in OVERRUNS {
        page =
            table.read_up_to((number * PAGE) as u64, (PAGE + overrun) as u64).unwrap_or_default();
        if page.get(PAGE..).is_none_or(|beyond| beyond.contains(&0)) {
            break;
        }
    }
    page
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
        assert!(matches!(strings, Strings::Paged { .. }));
        let next = |offset: &mut usize, name: &Vec<u8>| {
            Some(std::mem::replace(offset, *offset + name.len() + 1))
        };
        let offsets: Vec<_> = names.iter().scan(0, next).collect();
        assert!(offsets.iter().map(|&offset| strings.at(offset)).eq(&names));
        let mut scanned = Vec::new();
        strings.scan(&offsets, |name| scanned.push(name.to_vec()));
        assert!(scanned == names);
        assert_eq!(strings.at(usize::MAX), b"");
    }
}
