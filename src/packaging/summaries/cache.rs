//! One file for each entry. A file appears whole or not at all, so runs may share the folder,
//! and may be killed.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Once;
use std::{env, fs};

use super::encoding::{self, FORMAT};
use crate::error::{AtPath, Error, Result};
use crate::source::Sha256;
use crate::source::{Source, Variables, paths, staging};
use crate::text::printable;

const FAST: i32 = 3;

/// Raise it when reading the same wheel would give another summary, so that the old ones are not used.
const REVISION: u32 = 2;

#[derive(Debug)]
pub struct Cache {
    pub root: PathBuf,
}

/// The kinds of entry. Only summaries are exported: the rest is quick to make again.
#[derive(Debug, Clone, Copy)]
pub enum Shelf {
    Summaries,
    Previews,
    /// The files that an index's page lists, under the hash of its URL, for planning offline.
    Listings,
    /// What is kept of each layer of an image, under its digest.
    Layers,
}

impl Shelf {
    const ALL: [Self; 4] = [Self::Summaries, Self::Previews, Self::Listings, Self::Layers];

    /// The name of its folder, without the number of the format.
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
        let under = |name, rest| variables.path(name).map(|folder| folder.join(rest));
        let root = (variables.path("STACKCHECK_CACHE_DIR").map(PathBuf::from))
            .or(under("XDG_CACHE_HOME", "stackcheck"))
            .or(under("HOME", ".cache/stackcheck"));
        let root =
            root.ok_or_else(|| Error::usage("no home is known; set STACKCHECK_CACHE_DIR"))?;
        let cache = Self { root };
        static SWEPT: Once = Once::new();
        SWEPT.call_once(|| {
            Shelf::ALL.iter().for_each(|it| staging::remove_abandoned(&cache.folder(*it)))
        });
        Ok(cache)
    }

    /// Those of the wheels whose summaries it has.
    pub fn hashes(&self) -> Vec<Sha256> {
        let files = Source::Live.children(self.folder(Shelf::Summaries));
        files.iter().filter_map(|file| paths::file_name(file).parse().ok()).collect()
    }

    /// Removes the entries of every format, and nothing else: the folder may be the user's own.
    pub fn clean(&self) -> Result<()> {
        let of_shelf =
            |shelf: Shelf| Source::Live.glob(&self.root, &format!("{}[0-9]*", shelf.prefix()));
        let mut folders = Shelf::ALL.into_iter().flat_map(of_shelf);
        folders.try_for_each(|folder| fs::remove_dir_all(&folder).at(folder))
    }

    /// An entry that is damaged or out of date counts as absent, and is then written over.
    pub fn read(&self, shelf: Shelf, key: Sha256) -> Option<Vec<u8>> {
        let path = self.folder(shelf).join(key.to_string());
        let mut entry = encoding::decompress(&Source::Live.read(path).ok()?, &[]).ok()?;
        let length = entry.strip_suffix(label(key).as_bytes())?.len();
        entry.truncate(length);
        Some(entry)
    }

    pub fn write(&self, shelf: Shelf, key: Sha256, entry: &[u8]) -> Result<()> {
        let folder = self.folder(shelf);
        let write = || -> io::Result<()> {
            let mut file = staging::create(&folder, 0o666)?;
            file.write_all(&encoding::compress(
                &[entry, label(key).as_bytes()].concat(),
                &[],
                FAST,
            )?)?;
            Ok(file.persist(folder.join(key.to_string())).map(drop)?)
        };
        write().at(&folder)
    }

    /// Writes if it can. A cache that cannot be written costs time, and changes no verdict.
    pub fn keep(&self, shelf: Shelf, key: Sha256, entry: &[u8]) {
        static SAID: Once = Once::new();
        if let Err(error) = self.write(shelf, key, entry) {
            let warning = format!("warning: summaries are not being cached: {error}");
            SAID.call_once(|| _ = writeln!(io::stderr(), "{}", printable(&warning)));
        }
    }

    pub fn folder(&self, shelf: Shelf) -> PathBuf {
        self.root.join(format!("{}{FORMAT}", shelf.prefix()))
    }
}

/// What ends an entry, and ties it to its key and to the code that made it.
fn label(key: Sha256) -> String {
    format!("{key} {REVISION}")
}
