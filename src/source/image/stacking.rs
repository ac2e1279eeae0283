//! Reads an image's layers side by side, or takes them from the cache, and lays them over each other.

use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use rayon::prelude::*;

use super::budget::Budget;
use super::change::{self, Change};
use super::digest::Verified;
use super::manifest::Layer;
use super::pack::{self, PackWriter};
use super::sieve::{ReadFacts, Sieve};
use super::store::{self, Store};
use super::stream::{Compression, Decompressed, Reported};
use super::{layer, spool};
use crate::source::archive::{Archive, Node};
use crate::source::{Blob, Progress, staging};

/// It ends the name of each pack in the cache. Raise it with any change to what a pack holds.
const FORMAT: u32 = 2;
/// Only its owner may read a pack, since an image's files may hold secrets.
const PACK_MODE: u32 = 0o600;

/// How what is kept of a layer is chosen, and where it is kept.
#[derive(Debug, Clone)]
pub struct Keeping {
    pub read_facts: ReadFacts,
    pub cache: Option<PathBuf>,
}

struct Stacking<'a> {
    keeping: &'a Keeping,
    budget: Budget,
    progress: Progress,
}

type Changes = Vec<Change<Node>>;

pub(super) fn stack(store: &Store, layers: &[Layer], keeping: &Keeping) -> Result<Archive, String> {
    keeping.cache.iter().for_each(|folder| staging::remove_abandoned(folder));
    let open = |layer: &Layer| match store {
        Store::Files(files) => open_whole(files, layer).map(Some),
        Store::Registry(_) => Ok(None),
    };
    let blobs: Vec<_> = layers.iter().map(open).collect::<Result<_, _>>()?;
    let sizes = layers
        .iter()
        .zip(&blobs)
        .map(|(layer, blob)| blob.as_ref().map(Blob::len).or(layer.size).unwrap_or(0));
    let stored = sizes.fold(0, u64::saturating_add);
    let stacking = Stacking {
        keeping,
        budget: Budget::for_stored_size(stored),
        progress: Progress::new("Reading the image", stored),
    };

    let in_layer = |index: usize, cause: io::Error| {
        format!("layer {} of {}: {cause}", index + 1, layers.len())
    };
    let read = |(index, (layer, blob)): (usize, (&Layer, Option<Blob>))| {
        let changes = match (blob, store) {
            (None, Store::Registry(registry)) => stacking.cached(layer).map_or_else(
                || {
                    let digest = layer.digest.as_ref().map(ToString::to_string).unwrap_or_default();
                    stacking.sift(layer, registry.blob(&digest, layer.size))
                },
                Ok,
            ),
            (blob, _) => stacking.read_file(layer, &blob.unwrap_or_else(|| Blob::from_bytes(&[]))),
        };
        changes.map_err(|cause| in_layer(index, cause))
    };
    let all: Vec<_> = layers
        .par_iter()
        .zip(blobs)
        .enumerate()
        .with_max_len(1)
        .map(read)
        .collect::<Result<_, _>>()?;
    let mut tree = Archive::default();
    for (index, changes) in all.into_iter().enumerate() {
        change::apply(changes, &mut tree).map_err(|cause| in_layer(index, cause))?;
    }
    Ok(tree)
}

fn open_whole(files: &crate::source::Source, layer: &Layer) -> Result<Blob, String> {
    let blob = store::open(files, &layer.path)?;
    match layer.size.filter(|&size| size != blob.len()) {
        Some(size) => Err(format!(
            "the layer {} has {} bytes, and its manifest says {size}",
            layer.path.display(),
            blob.len()
        )),
        None => Ok(blob),
    }
}

impl Stacking<'_> {
    /// A file is always held against its digest. The cache speaks for the digest, not for the file.
    fn read_file(&self, layer: &Layer, blob: &Blob) -> io::Result<Changes> {
        let is_plain = Compression::of(&blob.read_up_to(0, 4)?).is_none();
        let (changes, digest) = match is_plain {
            true => (
                layer::index(blob, &self.budget)?,
                layer.digest.as_ref().or(layer.diff_id.as_ref()),
            ),
            false => match self.open_cached(layer) {
                Some(changes) => (changes, layer.digest.as_ref()),
                None => return self.sift(layer, blob.reader()),
            },
        };
        digest.into_iter().try_for_each(|it| {
            it.verify(Reported { inner: blob.reader(), progress: &self.progress })
        })?;
        Ok(changes)
    }

    fn cached(&self, layer: &Layer) -> Option<Changes> {
        self.open_cached(layer).inspect(|_| self.progress.skip(layer.size.unwrap_or(0)))
    }

    fn sift(&self, layer: &Layer, stored: impl Read + Send) -> io::Result<Changes> {
        let stored = Reported { inner: stored, progress: &self.progress };
        let mut stored = BufReader::new(Verified::new(stored, layer.digest.as_ref()));
        let plain: Box<dyn Read + Send> = match Compression::of(stored.fill_buf()?) {
            Some(compression) => compression.decoder(stored)?,
            None => Box::new(stored),
        };
        let place = self
            .pack_of(layer)
            .and_then(|path| Some((staging::create(path.parent()?, PACK_MODE).ok()?, path)));
        let file =
            place.as_ref().map_or_else(spool::file, |(draft, _)| draft.as_file().try_clone())?;
        std::thread::scope(|scope| {
            let mut sieve =
                Sieve::new(PackWriter::new(&file, layer.digest.as_ref())?, self.keeping.read_facts);
            let tar = Decompressed::spawn(scope, Verified::new(plain, layer.diff_id.as_ref()));
            let changes = layer::sift(tar, &mut sieve, &self.budget)?;
            sieve.pack.finish(&changes)
        })?;
        // A cache that cannot be written costs time, and changes no verdict.
        place.into_iter().for_each(|(draft, path)| _ = draft.persist(path));
        pack::open(Blob::of_file(file)?)
    }

    /// A damaged pack counts as absent, and is then written over.
    fn open_cached(&self, layer: &Layer) -> Option<Changes> {
        let pack = Blob::open(&self.pack_of(layer)?).ok()?;
        pack::verify(&pack, layer.digest.as_ref()).and_then(|()| pack::open(pack)).ok()
    }

    fn pack_of(&self, layer: &Layer) -> Option<PathBuf> {
        let name = format!("{}.{FORMAT}", layer.digest.as_ref()?).replace(':', "-");
        Some(self.keeping.cache.as_ref()?.join(name))
    }
}
