//! Reads an image's manifests and layers from an archive, a folder or a registry.

use std::fmt::Display;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::digest::Digest;
use crate::source::remote::registry::{Endpoint, Registry};
use crate::source::{Blob, Source};

#[derive(Debug)]
pub(super) enum ImageStore {
    Files(Source),
    Registry(Box<Registry>),
}

impl ImageStore {
    /// Reads, verifies and parses a JSON document. `endpoint` is used only for a registry.
    pub fn document<T: DeserializeOwned>(&self, from: Endpoint, digest: &str) -> Result<T, String> {
        let digest = Digest::parse(digest)?;
        let bytes = match self {
            Self::Files(files) => read(files, blob_path(&digest).as_ref())?,
            Self::Registry(registry) => registry.document(from, &digest.to_string())?,
        };
        digest.verify(&*bytes).map_err(|why| format!("one of its manifests or configs: {why}"))?;
        parse(&bytes, &digest)
    }
}

pub(super) fn blob_path(digest: &Digest) -> String {
    format!("blobs/{}", digest.to_string().replace(':', "/"))
}

pub(super) fn open(files: &Source, path: &Path) -> Result<Blob, String> {
    files.open(path).map_err(|cause| read_error(path, &cause))
}

pub(super) fn read(files: &Source, path: &Path) -> Result<Vec<u8>, String> {
    files.read(path).map_err(|cause| read_error(path, &cause))
}

pub(super) fn read_json<T: DeserializeOwned>(files: &Source, path: &Path) -> Result<T, String> {
    parse(&read(files, path)?, path.display())
}

pub(super) fn parse<T: DeserializeOwned>(bytes: &[u8], name: impl Display) -> Result<T, String> {
    serde_json::from_slice(bytes).map_err(|why| format!("{name} is damaged: {why}"))
}

fn read_error(path: &Path, cause: &std::io::Error) -> String {
    format!("its {} cannot be read ({cause}); save the image again", path.display())
}
