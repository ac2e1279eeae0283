//! Many summaries in one file: an exported cache, or the catalogue that is built in.
//!
//! After a line that names the format come the series, in postcard. A series holds the builds of
//! one package, each compressed against the one before, from which it differs little.

use std::io;
use std::sync::LazyLock;

use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::cache::{Cache, Shelf};
use super::encoding::{self, FORMAT};
use crate::error::{Error, Result};
use crate::matrix;
use crate::python::inspect::Summary;
use crate::source::Sha256;

const HEADING: &str = "stackcheck wheel summaries, format ";
const SMALL: i32 = 19;

/// torch, Triton and the NVIDIA wheels that torch pins. `scripts/build-catalogue` makes it.
pub(super) static CATALOGUE: LazyLock<Bundle> = LazyLock::new(|| {
    Bundle::parse(include_bytes!("../../../matrix/catalogue.summaries")).unwrap_or_default()
});

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Bundle<'a> {
    #[serde(borrow)]
    series: Vec<Vec<(Sha256, &'a [u8])>>,
}

impl<'a> Bundle<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        let rest = bytes.strip_prefix(HEADING.as_bytes()).ok_or("not an exported cache")?;
        let (format, body) = rest.split_at(memchr::memchr(b'\n', rest).map_or(0, |end| end + 1));
        match String::from_utf8_lossy(format).trim().parse::<u32>() {
            Ok(FORMAT) => {
                postcard::from_bytes(body).map_err(|_| "it is damaged or cut short".into())
            }
            Ok(other) => Err(format!(
                "a cache of format {other}, and this release reads format {FORMAT}; upgrade stackcheck"
            )),
            Err(_) => Err("it is damaged or cut short".into()),
        }
    }

    /// Each summary in turn, once it has been found sound.
    pub fn summaries(&self) -> impl Iterator<Item = io::Result<(Sha256, Vec<u8>)>> {
        self.series.iter().flat_map(|series| {
            series.iter().scan(Vec::new(), |previous, (wheel, frame)| {
                Some(encoding::decompress(frame, previous).and_then(|summary| {
                    encoding::deserialise(&summary)?;
                    previous.clone_from(&summary);
                    Ok((*wheel, summary))
                }))
            })
        })
    }

    /// Looks at each summary, on as many threads as there are series.
    pub(super) fn map<T: Send>(&self, look: impl Fn(Sha256, &[u8]) -> T + Sync) -> Vec<T> {
        let of_series = |series: &Vec<(Sha256, &[u8])>| {
            let seen = series.iter().scan(Vec::new(), |previous, (wheel, frame)| {
                *previous = encoding::decompress(frame, previous).ok()?;
                Some(look(*wheel, previous))
            });
            seen.collect_vec()
        };
        self.series.par_iter().with_max_len(1).flat_map_iter(of_series).collect()
    }

    pub(super) fn find(&self, wheel: Sha256) -> Option<Vec<u8>> {
        let up_to_it = self.series.iter().find_map(|series| {
            Some(&series[..=series.iter().position(|(hash, _)| *hash == wheel)?])
        })?;
        let next =
            |previous: Vec<u8>, (_, frame): &(_, &[u8])| encoding::decompress(frame, &previous);
        up_to_it.iter().try_fold(Vec::new(), next).ok()
    }
}

impl Cache {
    /// Gives the number of summaries too. With `patterns`, takes only the packages that match one.
    pub fn export(&self, patterns: &[String]) -> Result<(Vec<u8>, usize)> {
        let describe = |wheel| {
            let Summary { name, version, .. } =
                encoding::deserialise(&self.read(Shelf::Summaries, wheel)?).ok()?;
            let is_wanted =
                patterns.is_empty() || patterns.iter().any(|it| matrix::matches(it, &name));
            // NVIDIA's wheels for each CUDA major are alike.
            let series =
                name.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches("-cu");
            is_wanted
                .then(|| (series.to_owned(), version.parse::<pep440_rs::Version>().ok(), wheel))
        };
        let mut entries: Vec<_> = self.hashes().into_par_iter().filter_map(describe).collect();
        entries.sort_by(|a, b| (&a.0, &b.1).cmp(&(&b.0, &a.1)));

        let pack = |series: &[(_, _, Sha256)]| {
            let mut previous = Vec::new();
            let frames = series.iter().map(|&(.., wheel)| {
                let summary = self.read(Shelf::Summaries, wheel).ok_or(io::ErrorKind::NotFound)?;
                let frame = encoding::compress(&summary, &previous, SMALL)?;
                previous = summary;
                Ok((wheel, frame))
            });
            frames.collect::<io::Result<Vec<_>>>()
        };
        let series = entries.chunk_by(|a, b| a.0 == b.0).collect_vec();
        let packed =
            series.into_par_iter().with_max_len(1).map(pack).collect::<io::Result<Vec<_>>>();
        let heading = format!("{HEADING}{FORMAT}\n").into_bytes();
        let bytes =
            packed.and_then(|it| postcard::to_extend(&it, heading).map_err(io::Error::other));
        Ok((bytes.map_err(|cause| Error::invalid(&self.root, cause))?, entries.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_catalogue_is_of_this_format_and_within_its_size() {
        let file = include_bytes!("../../../matrix/catalogue.summaries");
        assert!(file.len() <= 15_000_000);
        let catalogue = Bundle::parse(file).unwrap();
        let newest = catalogue.series.iter().map(|series| catalogue.find(series[0].0).unwrap());
        let names = newest.map(|bytes| encoding::deserialise(&bytes).unwrap().name).collect_vec();
        assert!(
            ["torch", "triton"].iter().all(|name| names.contains(&name.to_string())),
            "{names:?}"
        );
    }
}
