//! Reads an image's layers in parallel, or from the cache, and stacks them into one tree.

use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use rayon::prelude::*;

use super::budget::Budget;
use super::change::{self, LayerEntry};
use super::digest::VerifyingReader;
use super::filter::{LayerFilter, ReadFacts};
use super::manifest::Layer;
use super::pack::{self, PackWriter};
use super::store::{self, ImageStore};
use super::stream::{Compression, Decompressor, ProgressReader};
use super::{layer, temp_file};
use crate::source::archive::{Archive, Node};
use crate::source::remote::registry::Registry;
use crate::source::{Blob, Progress, Source, staging};

/// The pack format version, which ends each cached pack's name. Raise it when the contents change.
const FORMAT: u32 = 2;
/// Only the owner may read a pack, since an image's files may hold credentials.
const PACK_MODE: u32 = 0o600;

/// Which bytes of a binary are kept in a pack, and the folder in which packs are cached.
#[derive(Debug, Clone)]
pub struct PackOptions {
    pub read_facts: ReadFacts,
    pub cache: Option<PathBuf>,
}

struct LayerReader<'a> {
    options: &'a PackOptions,
    budget: Budget,
    progress: Progress,
}

type Changes = Vec<LayerEntry<Node>>;

pub(super) fn stack(
    store: &ImageStore,
    layers: &[Layer],
    options: &PackOptions,
) -> Result<Archive, String> {
    options.cache.iter().for_each(|folder| staging::remove_abandoned(folder));
    let open = |layer: &Layer| match store {
        ImageStore::Files(files) => open_layer(files, layer).map(Some),
        ImageStore::Registry(_) => Ok(None),
    };
    let blobs: Vec<_> = layers.iter().map(open).collect::<Result<_, _>>()?;
    let size = |(layer, blob): (&Layer, &Option<Blob>)| blob.as_ref().map(Blob::len).or(layer.size);
    let stored = layers.iter().zip(&blobs).filter_map(size).fold(0, u64::saturating_add);
    let progress = Progress::new("Reading the image", stored);
    let reader = LayerReader { options, budget: Budget::for_stored_size(stored), progress };

    let in_layer = |index: usize, cause: io::Error| {
        format!("layer {} of {}: {cause}", index + 1, layers.len())
    };
    let read = |(index, (layer, blob)): (usize, (&Layer, Option<Blob>))| {
        let changes = match (blob, store) {
            (None, ImageStore::Registry(registry)) => reader.download(layer, registry),
            (blob, _) => reader.read_file(layer, &blob.unwrap_or_else(|| Blob::from_bytes(&[]))),
        };
        changes.map_err(|cause| in_layer(index, cause))
    };
    let tasks = layers.par_iter().zip(blobs).enumerate().with_max_len(1);
    let all: Vec<_> = tasks.map(read).collect::<Result<_, _>>()?;
    let mut tree = Archive::default();
    for (index, changes) in all.into_iter().enumerate() {
        change::apply(changes, &mut tree).map_err(|cause| in_layer(index, cause))?;
    }
    Ok(tree)
}

fn open_layer(files: &Source, layer: &Layer) -> Result<Blob, String> {
    let blob = store::open(files, &layer.path)?;
    let (path, len) = (layer.path.display(), blob.len());
    match layer.size.filter(|&size| size != len) {
        Some(size) => {
            Err(format!("the layer {path} has {len} bytes, and its manifest says {size}"))
        }
        None => Ok(blob),
    }
}

impl LayerReader<'_> {
    /// Reads a local layer. Its digest is verified even on a cache hit, as the file may be damaged.
    fn read_file(&self, layer: &Layer, blob: &Blob) -> io::Result<Changes> {
        let (changes, digest) = if Compression::detect(&blob.read_up_to(0, 4)?).is_none() {
            (layer::index(blob, &self.budget)?, layer.digest.as_ref().or(layer.diff_id.as_ref()))
        } else if let Some(changes) = self.open_cached(layer) {
            (changes, layer.digest.as_ref())
        } else {
            return self.build_pack(layer, blob.reader());
        };
        if let Some(digest) = digest {
            digest.verify(ProgressReader { inner: blob.reader(), progress: &self.progress })?;
        }
        Ok(changes)
    }

    fn download(&self, layer: &Layer, registry: &Registry) -> io::Result<Changes> {
        if let Some(changes) = self.open_cached(layer) {
            self.progress.skip(layer.size.unwrap_or(0));
            return Ok(changes);
        }
        let digest = layer.digest.as_ref().map(ToString::to_string).unwrap_or_default();
        self.build_pack(layer, registry.blob(&digest, layer.size))
    }

    fn build_pack(&self, layer: &Layer, stored: impl Read + Send) -> io::Result<Changes> {
        let stored = ProgressReader { inner: stored, progress: &self.progress };
        let mut stored = BufReader::new(VerifyingReader::new(stored, layer.digest.as_ref()));
        let plain: Box<dyn Read + Send> = match Compression::detect(stored.fill_buf()?) {
            Some(compression) => compression.decoder(stored)?,
            None => Box::new(stored),
        };
        let stage = |path: PathBuf| Some((staging::create(path.parent()?, PACK_MODE).ok()?, path));
        let staged = self.pack_path(layer).and_then(stage);
        let file =
            staged.as_ref().map_or_else(temp_file::file, |(it, _)| it.as_file().try_clone())?;
        std::thread::scope(|scope| {
            let pack = PackWriter::new(&file, layer.digest.as_ref())?;
            let mut filter = LayerFilter::new(pack, self.options.read_facts);
            let tar =
                Decompressor::spawn(scope, VerifyingReader::new(plain, layer.diff_id.as_ref()));
            let changes = layer::read_stream(tar, &mut filter, &self.budget)?;
            filter.pack.finish(&changes)
        })?;
        // A failure to write the cache only costs time, and does not change the verdict.
        staged.into_iter().for_each(|(file, path)| _ = file.persist(path));
        pack::open(Blob::from_file(file)?)
    }

    /// Opens a layer's cached pack. A damaged pack counts as missing, and is overwritten later.
    fn open_cached(&self, layer: &Layer) -> Option<Changes> {
        let pack = Blob::open(&self.pack_path(layer)?).ok()?;
        pack::verify(&pack, layer.digest.as_ref()).and_then(|()| pack::open(pack)).ok()
    }

    fn pack_path(&self, layer: &Layer) -> Option<PathBuf> {
        let name = format!("{}.{FORMAT}", layer.digest.as_ref()?).replace(':', "-");
        Some(self.options.cache.as_ref()?.join(name))
    }
}
