//! The releases of torch that stackcheck knows: the embedded index, and any of the user's.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use itertools::Itertools;

use super::index::{Index, Release, ReleaseSet};
use crate::error::{AtPath, Error, Result};
use crate::native::elf::demangle;
use crate::source::Source;
use crate::text;

static EMBEDDED: LazyLock<Index> = LazyLock::new(|| {
    let bytes = include_bytes!(concat!(env!("OUT_DIR"), "/torch-exports.idx"));
    Index::parse(Cow::Borrowed(bytes)).expect("a test has verified the embedded index")
});

/// A release is named by its position: those of the embedded index first, then the user's.
#[derive(Debug, Default)]
pub struct Releases {
    user: Vec<Index>,
}

pub fn read_index(path: &Path) -> Result<Index> {
    let index = Index::parse(Source::Live.read(path).at(path)?.into());
    index
        .and_then(|index| index.verify().map(|()| index))
        .map_err(|error| Error::invalid(path, error))
}

impl Releases {
    pub fn with_user_indexes(files: &[PathBuf]) -> Result<Self> {
        Ok(Self { user: files.iter().map(|file| read_index(file)).try_collect()? })
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Release)> {
        self.indexes().flat_map(|(_, index)| index.releases()).enumerate()
    }

    pub fn all(&self) -> ReleaseSet {
        self.iter().map(|(position, _)| position).collect()
    }

    /// Oldest first.
    pub fn of(&self, set: &ReleaseSet) -> Vec<&Release> {
        let chosen =
            self.iter().filter(|(position, _)| set.contains(position)).map(|(_, release)| release);
        chosen.sorted_by_cached_key(|release| release.number()).collect()
    }

    pub fn labels(&self, set: &ReleaseSet) -> Vec<&str> {
        self.of(set).into_iter().map(Release::label).collect()
    }

    /// The releases that export each name. A name that none exports is left out.
    pub fn exporters<'a>(&self, names: &BTreeSet<&'a str>) -> BTreeMap<&'a str, ReleaseSet> {
        self.gather(|index| index.lookup(names).unwrap_or_default())
    }

    /// Every known symbol of the same name as this one, whatever its parameters.
    pub fn namesakes(&self, symbol: &str) -> BTreeMap<String, ReleaseSet> {
        let stem = String::from_utf8_lossy(demangle::stem(symbol.as_bytes()));
        let prefixes =
            ["_Z", "_ZN", "_ZNK", "_ZNKR", "_ZNO", "_ZNR"].into_iter().filter(|_| !stem.is_empty());
        let prefixes = prefixes.map(|start| format!("{start}{stem}")).collect_vec();
        self.gather(|index| {
            prefixes
                .iter()
                .flat_map(|prefix| index.starting_with(prefix).unwrap_or_default())
                .collect()
        })
    }

    /// Such as `2.9.0 and 2.9.1`, `2.1.0 to 2.4.1` or `2.10.0 and later`.
    pub fn describe(&self, set: &ReleaseSet) -> String {
        let (chosen, all) = (self.of(set), self.of(&self.all()));
        let runs = all.chunk_by(|a, b| chosen.contains(a) == chosen.contains(b));
        let parts = runs.filter(|run| chosen.contains(&run[0])).flat_map(|run| match run {
            [first, _, .., last] if Some(last) == all.last() => {
                vec![format!("{} and later", first.label())]
            }
            [first, _, .., last] => vec![format!("{} to {}", first.label(), last.label())],
            few => few.iter().map(|release| release.label().to_owned()).collect(),
        });
        text::list(parts.dedup())
    }

    fn gather<'s, Name: Ord>(
        &'s self,
        find: impl Fn(&'s Index) -> Vec<(Name, &'s [usize])>,
    ) -> BTreeMap<Name, ReleaseSet> {
        let mut found: BTreeMap<Name, ReleaseSet> = BTreeMap::new();
        for (first, index) in self.indexes() {
            for (name, releases) in find(index) {
                found
                    .entry(name)
                    .or_default()
                    .extend(releases.iter().map(|position| first + position));
            }
        }
        found
    }

    /// Each index with the position of its first release.
    fn indexes(&self) -> impl Iterator<Item = (usize, &Index)> {
        std::iter::once(&*EMBEDDED).chain(&self.user).scan(0, |next, index| {
            Some((std::mem::replace(next, *next + index.releases().len()), index))
        })
    }
}

impl Release {
    /// The version by which it is installed.
    pub fn label(&self) -> &str {
        if self.on_pypi { super::public_version(&self.version) } else { &self.version }
    }

    pub fn number(&self) -> Option<pep440_rs::Version> {
        super::public_version(&self.version).parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_embedded_index_is_whole_and_small() {
        EMBEDDED.verify().unwrap();
        assert!(include_bytes!("../../../matrix/torch-exports.idx").len() <= 3_000_000);
        assert_eq!(EMBEDDED.releases()[0].label(), "2.1.0");
        let is_complete = |release: &Release| {
            release.on_pypi
                && release.cuda.is_some()
                && release.pythons.len() > 1
                && !release.gpu_code.is_empty()
        };
        assert!(EMBEDDED.releases().iter().all(is_complete));
    }

    #[test]
    fn runs_of_releases_are_put_briefly() {
        let releases = Releases::default();
        assert_eq!(releases.describe(&[0, 1].into()), "2.1.0 and 2.1.1");
        assert_eq!(releases.describe(&[0, 1, 2, 4].into()), "2.1.0 to 2.1.2 and 2.2.1");
        assert_eq!(releases.describe(&releases.all()), "2.1.0 and later");
    }
}
