//! The on-disk cache, with one file per entry. Files are written atomically, so runs may share the
//! folder and may be killed.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Once;
use std::{env, fs};

use super::encoding::{self, FORMAT};
use crate::error::{AtPath, Error, Result};
use crate::source::{Sha256, Source, Variables, paths, staging};
use crate::text::printable;

const ZSTD_LEVEL: i32 = 3;

/// Increase this when the same wheel would give a different summary, to invalidate old entries.
const REVISION: u32 = 2;

#[derive(Debug)]
pub struct Cache {
    pub root: PathBuf,
}

/// The kinds of cache entry. Only summaries are exported, as the others are quick to recreate.
#[derive(Debug, Clone, Copy)]
pub enum CacheBucket {
    Summaries,
    Previews,
    /// The files that an index page lists, keyed by the hash of its URL, for planning offline.
    Listings,
    /// The retained bytes of each image layer, keyed by the layer's digest.
    Layers,
}

impl CacheBucket {
    const ALL: [Self; 4] = [Self::Summaries, Self::Previews, Self::Listings, Self::Layers];

    /// Returns the name of the bucket's folder, without the format number.
    fn prefix(self) -> &'static str {
        match self {
            Self::Summaries => "summaries-v",
            Self::Previews => "previews-v",
            Self::Listings => "pages-v",
            Self::Layers => "layers-v",
        }
    }
}

impl Cache {
    pub fn locate() -> Result<Self> {
        let variables: Variables = env::vars_os().collect();
        let env_path = |name, rest| variables.path(name).map(|folder| folder.join(rest));
        let root = (variables.path("STACKCHECK_CACHE_DIR").map(PathBuf::from))
            .or(env_path("XDG_CACHE_HOME", "stackcheck"))
            .or(env_path("HOME", ".cache/stackcheck"))
            .ok_or_else(|| Error::usage("HOME is not set; set STACKCHECK_CACHE_DIR"))?;
        let cache = Self { root };
        static SWEPT: Once = Once::new();
        SWEPT.call_once(|| {
            CacheBucket::ALL.iter().for_each(|it| staging::remove_abandoned(&cache.folder(*it)))
        });
        Ok(cache)
    }

    /// Returns the hashes of the wheels whose summaries are cached.
    pub fn hashes(&self) -> Vec<Sha256> {
        let files = Source::Live.children(self.folder(CacheBucket::Summaries));
        files.iter().filter_map(|file| paths::file_name(file).parse().ok()).collect()
    }

    /// Removes the entries of every format and nothing else, since the folder may hold user files.
    pub fn clean(&self) -> Result<()> {
        let patterns = CacheBucket::ALL.map(|bucket| format!("{}[0-9]*", bucket.prefix()));
        let mut folders = patterns.iter().flat_map(|it| Source::Live.glob(&self.root, it));
        folders.try_for_each(|folder| fs::remove_dir_all(&folder).at(folder))
    }

    /// Reads an entry. A damaged or outdated entry counts as absent, and is later overwritten.
    pub fn read(&self, bucket: CacheBucket, key: Sha256) -> Option<Vec<u8>> {
        let path = self.folder(bucket).join(key.to_string());
        let mut entry = encoding::decompress(&Source::Live.read(path).ok()?, &[]).ok()?;
        let length = entry.strip_suffix(trailer(key).as_bytes())?.len();
        entry.truncate(length);
        Some(entry)
    }

    pub fn write(&self, bucket: CacheBucket, key: Sha256, entry: &[u8]) -> Result<()> {
        let folder = self.folder(bucket);
        let write = || -> io::Result<()> {
            let mut file = staging::create(&folder, 0o666)?;
            let contents = [entry, trailer(key).as_bytes()].concat();
            file.write_all(&encoding::compress(&contents, &[], ZSTD_LEVEL)?)?;
            Ok(file.persist(folder.join(key.to_string())).map(drop)?)
        };
        write().at(&folder)
    }

    /// Writes an entry, and warns once on failure. An unwritable cache only costs time.
    pub fn write_or_warn(&self, bucket: CacheBucket, key: Sha256, entry: &[u8]) {
        static WARNED: Once = Once::new();
        if let Err(error) = self.write(bucket, key, entry) {
            let warning = format!("warning: summaries are not being cached: {error}");
            WARNED.call_once(|| _ = writeln!(io::stderr(), "{}", printable(&warning)));
        }
    }

    pub fn folder(&self, bucket: CacheBucket) -> PathBuf {
        self.root.join(format!("{}{FORMAT}", bucket.prefix()))
    }
}

/// Returns the suffix of an entry, which ties the entry to its key and to [`REVISION`].
fn trailer(key: Sha256) -> String {
    format!("{key} {REVISION}")
}
