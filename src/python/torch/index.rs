//! The file that records which torch releases export which symbols. docs/torch.md has its format.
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
const BLOCK_TARGET: usize = 16 << 10;
/// Room for a full block and one more name of the greatest length.
const BLOCK_LIMIT: usize = 128 << 10;
const COMPRESSION_LEVEL: i32 = 19;

/// Positions in a list of releases.
pub type ReleaseSet = BTreeSet<usize>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    /// As `torch.__version__` has it, such as `2.9.1+cu128`.
    pub version: String,
    /// Whether `torch==VERSION`, with no local part, installs this build from PyPI.
    pub on_pypi: bool,
    pub machine: String,
    pub cuda: Option<Version>,
    pub cxx11_abi: bool,
    /// What most of its kernels are compiled to.
    pub gpu_code: Vec<DeviceCode>,
    pub pythons: BTreeSet<Version>,
    /// The newest glibc symbol version that it needs.
    pub glibc: Option<Version>,
    /// Its `Requires-Dist` lines that name NVIDIA's wheels.
    pub requires: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Index {
    header: Header,
    blocks: Cow<'static, [u8]>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Header {
    releases: Vec<Release>,
    /// Each distinct set of releases that exports some name.
    patterns: Vec<Vec<usize>>,
    /// For each block, a key that sorts after all names before it, and the offset of its end.
    blocks: Vec<(String, usize)>,
}

#[derive(Debug, thiserror::Error)]
pub enum IndexError {
    #[error("not a torch index; `stackcheck index` makes one")]
    NotAnIndex,
    #[error("an index of format {0}, and this stackcheck reads {major}.x; upgrade stackcheck", major = FORMAT.major)]
    OtherFormat(semver::Version),
    #[error("a damaged torch index")]
    Damaged,
}

impl Index {
    pub fn parse(bytes: Cow<'static, [u8]>) -> Result<Self, IndexError> {
        let mut lines = bytes.splitn(3, |&byte| byte == b'\n');
        let format = lines
            .next()
            .and_then(|line| str::from_utf8(line).ok()?.strip_prefix(MAGIC)?.parse().ok());
        let format: semver::Version = format.ok_or(IndexError::NotAnIndex)?;
        if format.major != FORMAT.major {
            return Err(IndexError::OtherFormat(format));
        }
        let (header, blocks) = lines.collect_tuple().ok_or(IndexError::Damaged)?;
        let header: Header = serde_json::from_slice(header).map_err(|_| IndexError::Damaged)?;
        let ends = || header.blocks.iter().map(|(_, end)| *end);
        let is_sound = ends().is_sorted()
            && ends().next_back().unwrap_or(0) == blocks.len()
            && header.patterns.iter().flatten().all(|&release| release < header.releases.len());
        let start = bytes.len() - blocks.len();
        let blocks = match bytes {
            Cow::Borrowed(bytes) => Cow::Borrowed(&bytes[start..]),
            Cow::Owned(mut bytes) => Cow::Owned(bytes.split_off(start)),
        };
        is_sound.then_some(Self { header, blocks }).ok_or(IndexError::Damaged)
    }

    pub fn releases(&self) -> &[Release] {
        &self.header.releases
    }

    /// The releases that export each of `names`. Names that none exports are left out.
    pub fn lookup<'a>(
        &self,
        names: &BTreeSet<&'a str>,
    ) -> Result<Vec<(&'a str, &[usize])>, IndexError> {
        let by_block = names.iter().copied().into_group_map_by(|name| self.block_of(name));
        let in_block = |(block, wanted): (usize, Vec<&'a str>)| {
            let (mut found, mut wanted) = (Vec::new(), wanted.into_iter().peekable());
            self.scan(block, |name, releases| {
                while wanted.next_if(|next| next.as_bytes() < name).is_some() {}
                found.extend(
                    wanted.next_if(|next| next.as_bytes() == name).map(|found| (found, releases)),
                );
            })?;
            Ok(found)
        };
        Ok(by_block.into_par_iter().map(in_block).collect::<Result<Vec<_>, _>>()?.concat())
    }

    pub fn starting_with(&self, prefix: &str) -> Result<Vec<(String, &[usize])>, IndexError> {
        let mut found = Vec::new();
        for block in self.block_of(prefix)..=self.block_of(&format!("{prefix}{}", char::MAX)) {
            self.scan(block, |name, releases| {
                if name.starts_with(prefix.as_bytes()) {
                    found.push((String::from_utf8_lossy(name).into_owned(), releases));
                }
            })?;
        }
        Ok(found)
    }

    /// Inflates every block, to refuse a damaged file before it is relied on.
    pub fn verify(&self) -> Result<(), IndexError> {
        (0..self.header.blocks.len())
            .into_par_iter()
            .try_for_each(|block| self.scan(block, |_, _| {}))
    }

    /// The bytes of an index that also has these builds. One of the same version is replaced.
    pub fn with(&self, added: Vec<(Release, BTreeSet<String>)>) -> Result<Vec<u8>, IndexError> {
        let key = |release: &Release| {
            (
                release.version.parse::<pep440_rs::Version>().ok(),
                release.version.clone(),
                release.machine.clone(),
            )
        };
        let all = self.releases().iter().chain(added.iter().map(|(release, _)| release));
        let by_key: BTreeMap<_, _> = all.map(|release| (key(release), release.clone())).collect();
        let position = |release: &Release| by_key.range(..key(release)).count();
        let replaced: ReleaseSet = added.iter().map(|(release, _)| position(release)).collect();
        let moved = self.releases().iter().map(position).collect_vec();

        let mut names: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for (name, releases) in self.starting_with("")? {
            names.insert(
                name,
                releases
                    .iter()
                    .map(|&old| moved[old])
                    .filter(|position| !replaced.contains(position))
                    .collect(),
            );
        }
        for (release, exports) in added {
            let release = position(&release);
            exports.into_iter().for_each(|name| names.entry(name).or_default().push(release));
        }
        names.retain(|name, releases| !releases.is_empty() && name.len() <= u16::MAX.into());
        Ok(encode(by_key.into_values().collect(), names))
    }

    fn block_of(&self, name: &str) -> usize {
        self.header.blocks.partition_point(|(key, _)| key.as_str() <= name).saturating_sub(1)
    }

    fn scan<'s>(
        &'s self,
        block: usize,
        mut visit: impl FnMut(&[u8], &'s [usize]),
    ) -> Result<(), IndexError> {
        let Some((_, end)) = self.header.blocks.get(block) else { return Ok(()) };
        let start = block.checked_sub(1).map_or(0, |previous| self.header.blocks[previous].1);
        let bytes = zstd::bulk::decompress(&self.blocks[start..*end], BLOCK_LIMIT)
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

fn encode(releases: Vec<Release>, names: BTreeMap<String, Vec<usize>>) -> Vec<u8> {
    let mut header = Header { releases, ..Header::default() };
    let mut pattern_numbers = BTreeMap::new();
    let mut blocks: Vec<(String, Vec<u8>)> = Vec::new();
    let mut previous = "";
    for (name, releases) in &names {
        let mut shared = name.bytes().zip(previous.bytes()).take_while(|(a, b)| a == b).count();
        if blocks.last().is_none_or(|(_, block)| block.len() >= BLOCK_TARGET) {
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

    fn release(version: &str, names: impl Iterator<Item = usize>) -> (Release, BTreeSet<String>) {
        let json = serde_json::json!({
            "version": version, "on_pypi": true, "machine": "x86_64", "cxx11_abi": true,
            "gpu_code": [], "pythons": [], "requires": [],
        });
        (
            serde_json::from_value(json).unwrap(),
            names.map(|number| format!("name{number}")).collect(),
        )
    }

    fn parse(bytes: Vec<u8>) -> Result<Index, IndexError> {
        Index::parse(bytes.into())
    }

    #[test]
    fn every_name_is_found_across_blocks_after_releases_are_added_and_replaced() {
        let first =
            Index::default().with(vec![release("2.10.0", 0..10), release("2.11.0", 5000..9000)]);
        let both = parse(first.unwrap())
            .unwrap()
            .with(vec![release("2.9.0", 0..6000), release("2.10.0", 1..2)]);
        let index = parse(both.unwrap()).unwrap();
        assert!(index.header.blocks.len() > 2);
        assert_eq!(
            index.releases().iter().map(|release| &release.version).collect_vec(),
            ["2.9.0", "2.10.0", "2.11.0"]
        );

        let names = (0..10_000).map(|number| format!("name{number}")).collect_vec();
        let found: BTreeMap<_, _> = index
            .lookup(&names.iter().map(String::as_str).collect())
            .unwrap()
            .into_iter()
            .collect();
        assert_eq!(found.len(), 9000);
        assert_eq!(
            [found["name0"], found["name1"], found["name5500"]],
            [&[0][..], &[0, 1], &[0, 2]]
        );
        assert_eq!(index.starting_with("name8").unwrap().len(), 1111);
    }

    #[test]
    fn other_files_are_refused_by_name() {
        let mut bytes = Index::default().with(vec![release("2.9.0", 0..50)]).unwrap();
        assert!(matches!(parse(b"hello".into()), Err(IndexError::NotAnIndex)));
        assert!(matches!(parse(format!("{MAGIC}2.0.0\n").into()), Err(IndexError::OtherFormat(_))));
        assert!(matches!(parse(bytes[..bytes.len() - 1].into()), Err(IndexError::Damaged)));
        let middle = bytes.len() - 20;
        bytes[middle] ^= 1;
        assert!(parse(bytes).unwrap().verify().is_err());
    }
}
