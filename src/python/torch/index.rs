//! The index of which torch releases export which symbols. docs/torch.md describes the format.
//!
//! Names are sorted and packed into small compressed blocks, so a lookup inflates only a few.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use rayon::prelude::*;
use scroll::{LE, Pread};
use serde::{Deserialize, Serialize};

use crate::cuda::DeviceCode;
use crate::version::Version;

const MAGIC: &str = "stackcheck-torch-index ";
const FORMAT: semver::Version = semver::Version::new(1, 0, 0);
const TARGET_BLOCK_LEN: usize = 16 << 10;
/// Enough for a full block and one more name of the maximum length.
const MAX_BLOCK_LEN: usize = 128 << 10;
const COMPRESSION_LEVEL: i32 = 19;

/// Positions in a list of releases.
pub type ReleaseSet = BTreeSet<usize>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TorchRelease {
    /// The value of `torch.__version__`, such as `2.9.1+cu128`.
    pub version: String,
    /// Whether `torch==VERSION`, with no local part, installs this build from PyPI.
    pub on_pypi: bool,
    pub machine: String,
    pub cuda: Option<Version>,
    pub cxx11_abi: bool,
    /// The GPU architectures that most of the kernels are compiled for.
    pub gpu_code: Vec<DeviceCode>,
    pub pythons: BTreeSet<Version>,
    /// The newest glibc symbol version that the build needs.
    pub glibc: Option<Version>,
    /// The `Requires-Dist` lines that name NVIDIA's wheels.
    pub requires: Vec<String>,
}

#[derive(Debug, Default)]
pub struct TorchIndex {
    header: Header,
    blocks: Cow<'static, [u8]>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Header {
    releases: Vec<TorchRelease>,
    /// Each distinct set of releases that exports some name.
    patterns: Vec<Vec<usize>>,
    /// For each block, a key that sorts after all names before it, and the offset of its end.
    blocks: Vec<(String, usize)>,
}

#[derive(Debug, thiserror::Error)]
pub enum IndexError {
    #[error("not a torch index; `stackcheck index` makes one")]
    NotAnIndex,
    #[error(
        "an index of format {0}, and this stackcheck reads {major}.x; upgrade stackcheck",
        major = FORMAT.major
    )]
    UnsupportedFormat(semver::Version),
    #[error("a damaged torch index")]
    Damaged,
}

impl TorchIndex {
    pub fn parse(bytes: Cow<'static, [u8]>) -> Result<Self, IndexError> {
        let mut lines = bytes.splitn(3, |&byte| byte == b'\n');
        let first_line = lines.next().and_then(|line| str::from_utf8(line).ok());
        let format = first_line.and_then(|line| line.strip_prefix(MAGIC)?.parse().ok());
        let format: semver::Version = format.ok_or(IndexError::NotAnIndex)?;
        if format.major != FORMAT.major {
            return Err(IndexError::UnsupportedFormat(format));
        }
        let (header, blocks) = lines.collect_tuple().ok_or(IndexError::Damaged)?;
        let header: Header = serde_json::from_slice(header).map_err(|_| IndexError::Damaged)?;
        let ends = || header.blocks.iter().map(|(_, end)| *end);
        let is_valid = ends().is_sorted()
            && ends().next_back().unwrap_or(0) == blocks.len()
            && header.patterns.iter().flatten().all(|&release| release < header.releases.len());
        let start = bytes.len() - blocks.len();
        let blocks = match bytes {
            Cow::Borrowed(bytes) => Cow::Borrowed(&bytes[start..]),
            Cow::Owned(mut bytes) => Cow::Owned(bytes.split_off(start)),
        };
        is_valid.then_some(Self { header, blocks }).ok_or(IndexError::Damaged)
    }

    pub fn releases(&self) -> &[TorchRelease] {
        &self.header.releases
    }

    /// Returns the releases that export each of `names`. Names that no release exports are omitted.
    pub fn lookup<'a>(
        &self,
        names: &BTreeSet<&'a str>,
    ) -> Result<Vec<(&'a str, &[usize])>, IndexError> {
        let by_block = names.iter().copied().into_group_map_by(|name| self.find_block(name));
        let in_block = |(block, wanted): (usize, Vec<&'a str>)| {
            let (mut found, mut wanted) = (Vec::new(), wanted.into_iter().peekable());
            self.scan(block, |name, releases| {
                while wanted.next_if(|next| next.as_bytes() < name).is_some() {}
                let matched = wanted.next_if(|next| next.as_bytes() == name);
                found.extend(matched.map(|name| (name, releases)));
            })?;
            Ok(found)
        };
        Ok(by_block.into_par_iter().map(in_block).collect::<Result<Vec<_>, _>>()?.concat())
    }

    pub fn starting_with(&self, prefix: &str) -> Result<Vec<(String, &[usize])>, IndexError> {
        let mut found = Vec::new();
        for block in self.find_block(prefix)..=self.find_block(&format!("{prefix}{}", char::MAX)) {
            self.scan(block, |name, releases| {
                if name.starts_with(prefix.as_bytes()) {
                    found.push((String::from_utf8_lossy(name).into_owned(), releases));
                }
            })?;
        }
        Ok(found)
    }

    /// Inflates every block, to detect a damaged file before it is used.
    pub fn verify(&self) -> Result<(), IndexError> {
        let blocks = (0..self.header.blocks.len()).into_par_iter();
        blocks.try_for_each(|block| self.scan(block, |_, _| {}))
    }

    /// Encodes a copy of the index with `added` builds, which replace builds of the same version.
    pub fn encode_with(
        &self,
        added: Vec<(TorchRelease, BTreeSet<String>)>,
    ) -> Result<Vec<u8>, IndexError> {
        let key = |TorchRelease { version, machine, .. }: &TorchRelease| {
            (version.parse::<pep440_rs::Version>().ok(), version.clone(), machine.clone())
        };
        let all = self.releases().iter().chain(added.iter().map(|(release, _)| release));
        let by_key: BTreeMap<_, _> = all.map(|release| (key(release), release.clone())).collect();
        let position = |release: &TorchRelease| by_key.range(..key(release)).count();
        let replaced: ReleaseSet = added.iter().map(|(release, _)| position(release)).collect();
        let moved = self.releases().iter().map(position).collect_vec();

        let mut names: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for (name, releases) in self.starting_with("")? {
            let positions = releases.iter().map(|&old| moved[old]);
            names.insert(name, positions.filter(|it| !replaced.contains(it)).collect());
        }
        for (release, exports) in added {
            let release = position(&release);
            exports.into_iter().for_each(|name| names.entry(name).or_default().push(release));
        }
        names.retain(|name, releases| !releases.is_empty() && name.len() <= u16::MAX.into());
        Ok(encode(by_key.into_values().collect(), names))
    }

    fn find_block(&self, name: &str) -> usize {
        self.header.blocks.partition_point(|(key, _)| key.as_str() <= name).saturating_sub(1)
    }

    fn scan<'s>(
        &'s self,
        block: usize,
        mut visit: impl FnMut(&[u8], &'s [usize]),
    ) -> Result<(), IndexError> {
        let Some((_, end)) = self.header.blocks.get(block) else { return Ok(()) };
        let start = block.checked_sub(1).map_or(0, |previous| self.header.blocks[previous].1);
        let bytes = zstd::bulk::decompress(&self.blocks[start..*end], MAX_BLOCK_LEN)
            .map_err(|_| IndexError::Damaged)?;
        let (mut name, mut rest) = (Vec::new(), &bytes[..]);
        while !rest.is_empty() {
            let field = |at| {
                rest.pread_with::<u16>(at, LE).map(usize::from).map_err(|_| IndexError::Damaged)
            };
            let pattern: u32 = rest.pread_with(4, LE).map_err(|_| IndexError::Damaged)?;
            name.truncate(field(0)?);
            let (suffix, after) =
                rest[8..].split_at_checked(field(2)?).ok_or(IndexError::Damaged)?;
            name.extend_from_slice(suffix);
            visit(&name, self.header.patterns.get(pattern as usize).ok_or(IndexError::Damaged)?);
            rest = after;
        }
        Ok(())
    }
}

fn encode(releases: Vec<TorchRelease>, names: BTreeMap<String, Vec<usize>>) -> Vec<u8> {
    let mut header = Header { releases, ..Header::default() };
    let mut pattern_numbers = BTreeMap::new();
    let mut blocks: Vec<(String, Vec<u8>)> = Vec::new();
    let mut previous = "";
    for (name, releases) in &names {
        let mut shared = name.bytes().zip(previous.bytes()).take_while(|(a, b)| a == b).count();
        if blocks.last().is_none_or(|(_, block)| block.len() >= TARGET_BLOCK_LEN) {
            blocks.push((name.get(..=shared).unwrap_or(name).to_owned(), Vec::new()));
            shared = 0;
        }
        let pattern = releases.iter().copied().sorted().dedup().collect_vec();
        let number = *pattern_numbers.entry(pattern).or_insert_with_key(|pattern| {
            header.patterns.push(pattern.clone());
            header.patterns.len() as u32 - 1
        });
        let (_, block) = blocks.last_mut().expect("a block was just started");
        block.extend((shared as u16).to_le_bytes());
        block.extend(((name.len() - shared) as u16).to_le_bytes());
        block.extend(number.to_le_bytes());
        block.extend(&name.as_bytes()[shared..]);
        previous = name;
    }
    let compress = |(key, block): (String, Vec<u8>)| {
        let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
        compressor.include_checksum(true)?;
        Ok((key, compressor.compress(&block)?))
    };
    let packed: std::io::Result<Vec<_>> = blocks.into_par_iter().map(compress).collect();
    let mut body = Vec::new();
    for (key, block) in packed.expect("compressing in memory cannot fail") {
        body.extend(block);
        header.blocks.push((key, body.len()));
    }
    let header = serde_json::to_string(&header).expect("the header's keys are strings");
    [format!("{MAGIC}{FORMAT}\n{header}\n").into_bytes(), body].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn release(
        version: &str,
        names: impl Iterator<Item = usize>,
    ) -> (TorchRelease, BTreeSet<String>) {
        let json = serde_json::json!({
            "version": version, "on_pypi": true, "machine": "x86_64", "cxx11_abi": true,
            "gpu_code": [], "pythons": [], "requires": [],
        });
        let names = names.map(|number| format!("name{number}")).collect();
        (serde_json::from_value(json).unwrap(), names)
    }

    fn parse(bytes: Vec<u8>) -> Result<TorchIndex, IndexError> {
        TorchIndex::parse(bytes.into())
    }

    #[test]
    fn finds_every_name_after_adding_and_replacing_releases() {
        let first = TorchIndex::default()
            .encode_with(vec![release("2.10.0", 0..10), release("2.11.0", 5000..9000)]);
        let added = vec![release("2.9.0", 0..6000), release("2.10.0", 1..2)];
        let both = parse(first.unwrap()).unwrap().encode_with(added);
        let index = parse(both.unwrap()).unwrap();
        assert!(index.header.blocks.len() > 2);
        let versions = index.releases().iter().map(|release| &release.version).collect_vec();
        assert_eq!(versions, ["2.9.0", "2.10.0", "2.11.0"]);

        let names = (0..10_000).map(|number| format!("name{number}")).collect_vec();
        let found = index.lookup(&names.iter().map(String::as_str).collect()).unwrap();
        let found = BTreeMap::from_iter(found);
        assert_eq!(found.len(), 9000);
        let releases = ["name0", "name1", "name5500"].map(|name| found[name]);
        assert_eq!(releases, [&[0][..], &[0, 1], &[0, 2]]);
        assert_eq!(index.starting_with("name8").unwrap().len(), 1111);
    }

    #[test]
    fn rejects_foreign_and_damaged_files() {
        let mut bytes = TorchIndex::default().encode_with(vec![release("2.9.0", 0..50)]).unwrap();
        assert!(matches!(parse(b"hello".into()), Err(IndexError::NotAnIndex)));
        assert!(matches!(
            parse(format!("{MAGIC}2.0.0\n").into()),
            Err(IndexError::UnsupportedFormat(_))
        ));
        assert!(matches!(parse(bytes[..bytes.len() - 1].into()), Err(IndexError::Damaged)));
        let middle = bytes.len() - 20;
        bytes[middle] ^= 1;
        assert!(parse(bytes).unwrap().verify().is_err());
    }
}
