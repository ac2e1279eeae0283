//! The GNU and System V hash tables, which the loader uses to look up symbols.

use goblin::elf::dynamic::{DT_GNU_HASH, DT_HASH};
use serde::{Deserialize, Serialize};

use super::dynamic::ElfFile;
use super::{ElfError, MalformedPart};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct HashTable {
    /// A Bloom filter that rejects most absent names in one memory access. Empty for System V.
    bloom: Vec<u64>,
    bloom_shift: u32,
    buckets: Vec<u32>,
    chains: Vec<u32>,
    style: HashStyle,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum HashStyle {
    Gnu { first_symbol: u32 },
    SystemV,
}

/// A hash of a symbol's name, in the form that a GNU hash table stores for each symbol.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SymbolKey(u32);

impl SymbolKey {
    pub fn from_name(name: &[u8]) -> Self {
        Self(gnu_hash(name) | 1)
    }
}

impl HashTable {
    /// Returns the key of each hashed symbol, or `None` for a System V table, which stores no keys.
    pub fn keys(&self) -> Option<Vec<SymbolKey>> {
        let keys = self.chains.iter().map(|entry| SymbolKey(entry | 1));
        matches!(self.style, HashStyle::Gnu { .. }).then(|| keys.collect())
    }

    pub fn read(file: &ElfFile) -> Result<Self, ElfError> {
        if let Some(address) = file.value(DT_GNU_HASH) {
            return Self::read_gnu(file, address);
        }
        let (mut buckets, mut chains) = (Vec::new(), Vec::new());
        if let Some(address) = file.value(DT_HASH) {
            let counts = parse_u32s(&file.bytes(address, 8)?);
            let len = 4 * (2 + u64::from(counts[0]) + u64::from(counts[1]));
            buckets = parse_u32s(&file.bytes(address, len)?[8..]);
            chains = buckets.split_off(counts[0] as usize);
        }
        Ok(Self { bloom: Vec::new(), bloom_shift: 0, buckets, chains, style: HashStyle::SystemV })
    }

    fn read_gnu(file: &ElfFile, address: u64) -> Result<Self, ElfError> {
        let header = parse_u32s(&file.bytes(address, 16)?);
        let (bucket_count, first_symbol, bloom_count) = (header[0], header[1], header[2]);
        if !bloom_count.is_power_of_two() {
            return Err(ElfError::Malformed(MalformedPart::HashTable));
        }
        let chains_offset = 16 + 8 * u64::from(bloom_count) + 4 * u64::from(bucket_count);
        let table = file.bytes(address, chains_offset)?;
        let (bloom, buckets) = table[16..].split_at(8 * bloom_count as usize);
        let bloom = bloom.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        let buckets = parse_u32s(buckets);

        // The number of symbols is not stored, so read on to the end of the last chain.
        let mut chains = Vec::new();
        let last_chain = buckets.iter().filter(|&&start| start != 0).max();
        if let Some(last_chain) = last_chain.and_then(|start| start.checked_sub(first_symbol)) {
            let entry_address =
                |count: usize| address.saturating_add(chains_offset + 4 * count as u64);
            chains = parse_u32s(&file.bytes(entry_address(0), 4 * (u64::from(last_chain) + 1))?);
            while chains.last().is_some_and(|entry| entry & 1 == 0) {
                let more = parse_u32s(&file.bytes_up_to(entry_address(chains.len()), 256)?);
                if more.is_empty() {
                    return Err(ElfError::Truncated);
                }
                let end = more.iter().position(|entry| entry & 1 == 1);
                chains.extend(&more[..end.map_or(more.len(), |end| end + 1)]);
            }
        }
        let style = HashStyle::Gnu { first_symbol };
        Ok(Self { bloom, bloom_shift: header[3] % 32, buckets, chains, style })
    }

    /// Returns the number of entries in the symbol table, or `None` if the hash table is empty.
    pub fn symbol_count(&self) -> Option<u64> {
        let unhashed = match self.style {
            HashStyle::Gnu { first_symbol } => u64::from(first_symbol),
            HashStyle::SystemV => 0,
        };
        (!self.chains.is_empty()).then(|| unhashed + self.chains.len() as u64)
    }

    /// Returns whether `accept` is true for the index of any symbol that may have this name.
    pub fn any(&self, name: &[u8], gnu_hash: u32, mut accept: impl FnMut(usize) -> bool) -> bool {
        if self.buckets.is_empty() {
            return false;
        }
        let bucket = |hash: u32| self.buckets[hash as usize % self.buckets.len()] as usize;
        match self.style {
            HashStyle::Gnu { first_symbol } => {
                let word =
                    self.bloom.get((gnu_hash / 64) as usize & self.bloom.len().wrapping_sub(1));
                let bits =
                    1 << (gnu_hash % 64) | 1 << (gnu_hash.wrapping_shr(self.bloom_shift) % 64);
                if word.is_none_or(|word| word & bits != bits) {
                    return false;
                }
                let start = bucket(gnu_hash);
                let chain = start.checked_sub(first_symbol as usize);
                let chain = chain.and_then(|chain| self.chains.get(chain..)).unwrap_or_default();
                for (index, entry) in (start..).zip(chain) {
                    if entry | 1 == gnu_hash | 1 && accept(index) {
                        return true;
                    }
                    if entry & 1 == 1 {
                        break;
                    }
                }
                false
            }
            HashStyle::SystemV => {
                let next = |&index: &usize| self.chains.get(index).map(|&next| next as usize);
                std::iter::successors(Some(bucket(system_v_hash(name))), next)
                    .take_while(|&index| index != 0)
                    .take(self.chains.len())
                    .any(accept)
            }
        }
    }
}

pub(super) fn gnu_hash(name: &[u8]) -> u32 {
    name.iter().fold(5381, |hash: u32, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()))
}

fn system_v_hash(name: &[u8]) -> u32 {
    name.iter().fold(0, |hash: u32, &byte| {
        let hash = (hash << 4).wrapping_add(byte.into());
        (hash ^ ((hash & 0xf000_0000) >> 24)) & 0x0fff_ffff
    })
}

fn parse_u32s(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
}
