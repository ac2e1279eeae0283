//! Stores many summaries in one file: an exported cache, or the built-in catalogue.
//!
//! A header line names the format, and the series follow in postcard. A series holds the builds of
//! one package. Each is compressed against the previous build, from which it differs little.

use std::io;
use std::sync::LazyLock;

use itertools::Itertools;
use rayon::prelude::*;

use super::cache::{Cache, CacheBucket};
use super::encoding::{self, FORMAT};
use super::format_1;
use crate::error::{AtPath, Error, Result};
use crate::matrix;
use crate::python::inspect::Summary;
use crate::source::Sha256;

const HEADER: &str = "stackcheck wheel summaries, format ";
const ZSTD_LEVEL: i32 = 19;

/// The summaries of torch, Triton and the NVIDIA wheels that torch pins. See
/// `scripts/build-catalogue`.
pub(super) static CATALOGUE: LazyLock<Bundle> = LazyLock::new(|| {
    Bundle::parse(include_bytes!("../../../matrix/catalogue.summaries")).unwrap_or_default()
});

#[derive(Debug, Default)]
pub struct Bundle<'a> {
    format: u32,
    series: Vec<Vec<(Sha256, &'a [u8])>>,
}

impl<'a> Bundle<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        let rest = bytes.strip_prefix(HEADER.as_bytes()).ok_or("not an exported cache")?;
        let (format, body) = rest.split_at(memchr::memchr(b'\n', rest).map_or(0, |end| end + 1));
        let damaged = "the file is damaged or cut short";
        match String::from_utf8_lossy(format).trim().parse::<u32>() {
            Ok(format @ 1..=FORMAT) => {
                Ok(Self { format, series: postcard::from_bytes(body).map_err(|_| damaged)? })
            }
            Ok(other) => Err(format!(
                "a cache of format {other}, and this release reads formats up to {FORMAT}; upgrade stackcheck"
            )),
            Err(_) => Err(damaged.into()),
        }
    }

    /// Returns each wheel's hash and summary, migrated to the current format.
    pub fn summaries(&self) -> impl Iterator<Item = io::Result<(Sha256, Summary)>> {
        let decode = if self.format == 1 { format_1::migrate } else { encoding::deserialise };
        self.series.iter().flat_map(move |series| {
            series.iter().scan(Vec::new(), move |previous, (wheel, frame)| {
                Some(encoding::decompress(frame, previous).and_then(|bytes| {
                    *previous = bytes;
                    Ok((*wheel, decode(previous)?))
                }))
            })
        })
    }

    /// Calls `f` with each wheel's hash and encoded summary, processing the series in parallel.
    pub(super) fn map<T: Send>(&self, f: impl Fn(Sha256, &[u8]) -> T + Sync) -> Vec<T> {
        let map_series = |series: &Vec<(Sha256, &[u8])>| {
            let seen = series.iter().scan(Vec::new(), |previous, (wheel, frame)| {
                *previous = encoding::decompress(frame, previous).ok()?;
                Some(f(*wheel, previous))
            });
            seen.collect_vec()
        };
        self.series.par_iter().with_max_len(1).flat_map_iter(map_series).collect()
    }

    pub(super) fn find(&self, wheel: Sha256) -> Option<Vec<u8>> {
        let frames = self.series.iter().find_map(|series| {
            Some(&series[..=series.iter().position(|(hash, _)| *hash == wheel)?])
        })?;
        let next =
            |previous: Vec<u8>, (_, frame): &(_, &[u8])| encoding::decompress(frame, &previous);
        frames.iter().try_fold(Vec::new(), next).ok()
    }
}

impl Cache {
    /// Stores a summary from a bundle. An outline never replaces an entry.
    pub fn import(&self, wheel: Sha256, summary: &Summary) -> Result<()> {
        if summary.is_outline && self.read(CacheBucket::Summaries, wheel).is_some() {
            return Ok(());
        }
        self.write(CacheBucket::Summaries, wheel, &encoding::serialise(summary).at(&self.root)?)
    }

    /// Returns a bundle of the cached summaries, and their number. If there are `patterns`, only
    /// matching packages are included.
    pub fn export(&self, patterns: &[String]) -> Result<(Vec<u8>, usize)> {
        let describe = |wheel| {
            let Summary { name, version, .. } =
                encoding::deserialise(&self.read(CacheBucket::Summaries, wheel)?).ok()?;
            let is_wanted =
                patterns.is_empty() || patterns.iter().any(|it| matrix::matches(it, &name));
            // NVIDIA's wheels for different CUDA versions are similar, so they share a series.
            let stem = name.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches("-cu");
            is_wanted.then(|| (stem.to_owned(), version.parse::<pep440_rs::Version>().ok(), wheel))
        };
        let mut entries: Vec<_> = self.hashes().into_par_iter().filter_map(describe).collect();
        entries.sort_by(|a, b| (&a.0, &b.1).cmp(&(&b.0, &a.1)));

        let pack = |series: &[(_, _, Sha256)]| {
            let mut previous = Vec::new();
            let frames = series.iter().map(|&(.., wheel)| {
                let summary =
                    self.read(CacheBucket::Summaries, wheel).ok_or(io::ErrorKind::NotFound)?;
                let frame = encoding::compress(&summary, &previous, ZSTD_LEVEL)?;
                previous = summary;
                Ok((wheel, frame))
            });
            frames.collect::<io::Result<Vec<_>>>()
        };
        let series = entries.chunk_by(|a, b| a.0 == b.0).collect_vec();
        let packed: io::Result<Vec<_>> = series.into_par_iter().with_max_len(1).map(pack).collect();
        let header = format!("{HEADER}{FORMAT}\n").into_bytes();
        let bytes =
            packed.and_then(|it| postcard::to_extend(&it, header).map_err(io::Error::other));
        Ok((bytes.map_err(|cause| Error::invalid(&self.root, cause))?, entries.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn catalogue_has_current_format_and_fits_size_limit() {
        let file = include_bytes!("../../../matrix/catalogue.summaries");
        assert!(file.len() <= 25_000_000);
        let catalogue = Bundle::parse(file).unwrap();
        assert_eq!(catalogue.format, FORMAT);
        let newest = catalogue.series.iter().map(|series| catalogue.find(series[0].0).unwrap());
        let summaries = newest.map(|bytes| encoding::deserialise(&bytes).unwrap()).collect_vec();
        assert!(summaries.iter().all(|summary| !summary.is_outline));
        let names = summaries.into_iter().map(|summary| summary.name).collect_vec();
        assert!(names.contains(&"torch".into()) && names.contains(&"triton".into()), "{names:?}");
    }
}
