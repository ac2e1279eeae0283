//! Reads single Python files out of a remote wheel, with range requests.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use zip::ZipArchive;

use super::cache::CacheBucket;
use super::fetch::{Network, WheelFile, find_summary, summarise_all};
use super::{Cache, UrlOrPath};
use crate::error::Result;
use crate::python::import::{MAX_SOURCE_LEN, PackedCode};
use crate::python::inspect::{FileContents, ModuleFacts, Summary};
use crate::source::remote::RemoteFile;
use crate::source::{paths, wheel};

/// The maximum number of bytes to fetch by range. After that, the whole wheel is read.
const MAX_BYTES: u64 = 16 << 20;

/// The list of a wheel's modules, and the code of those that have been asked for. Parts of a wheel
/// cannot be checked against its hash, so an excerpt may choose a release but never pass one.
#[derive(Debug)]
pub struct Excerpt<'a> {
    cache: &'a Cache,
    wheel: &'a WheelFile,
    network: Option<&'a Network>,
    /// The files by their paths from `site-packages`.
    files: BTreeMap<PathBuf, File>,
    /// The remote wheel, if this run has read from it.
    archive: Option<ZipArchive<RemoteFile<'a>>>,
}

#[derive(Debug, Serialize, Deserialize)]
enum File {
    /// A Python file that has not been fetched, with its position in the archive.
    Unread(usize),
    Code(PackedCode),
    /// A shared object, or a Python file that does not parse.
    Opaque,
}

impl<'a> Excerpt<'a> {
    pub fn open(
        cache: &'a Cache,
        wheel: &'a WheelFile,
        network: Option<&'a Network>,
    ) -> Result<Self> {
        let mut excerpt = Self { cache, wheel, network, files: BTreeMap::new(), archive: None };
        let hash = wheel.trusted_hash();
        let cached = hash.and_then(|hash| cache.read(CacheBucket::Excerpts, hash));
        if let Some(files) = cached.and_then(|bytes| postcard::from_bytes(&bytes).ok()) {
            excerpt.files = files;
        } else if let Some(summary) = hash.and_then(|hash| find_summary(cache, hash)) {
            excerpt.fill_from(&summary);
        } else if let Some(archive) = excerpt.archive()? {
            excerpt.files = list_modules(archive);
        } else {
            excerpt.read_whole_wheel()?;
        }
        Ok(excerpt)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.keys().map(PathBuf::as_path)
    }

    /// Returns a file's code, or `None` if the wheel has no such Python file that parses.
    pub fn code(&mut self, path: &Path) -> Result<Option<&PackedCode>> {
        if let Some(&File::Unread(position)) = self.files.get(path) {
            match self.archive()?.and_then(|archive| read_module(archive, position).ok()) {
                Some(file) => _ = self.files.insert(path.to_owned(), file),
                None => self.read_whole_wheel()?,
            }
        }
        Ok(if let Some(File::Code(code)) = self.files.get(path) { Some(code) } else { None })
    }

    /// Caches what has been fetched.
    pub fn save(self) {
        let hash = self.wheel.trusted_hash().filter(|_| self.archive.is_some());
        if let Some((hash, entry)) = hash.zip(postcard::to_stdvec(&self.files).ok()) {
            self.cache.write_or_warn(CacheBucket::Excerpts, hash, &entry);
        }
    }

    /// Returns `None` if the wheel cannot be read by range.
    fn archive(&mut self) -> Result<Option<&mut ZipArchive<RemoteFile<'a>>>> {
        if let (None, UrlOrPath::Url(url), Some(network)) =
            (&self.archive, &self.wheel.location, self.network)
        {
            let file = network.client()?.open(url, self.wheel.size, MAX_BYTES)?;
            self.archive = file.and_then(|file| ZipArchive::new(file).ok());
        }
        Ok(self.archive.as_mut())
    }

    fn read_whole_wheel(&mut self) -> Result<()> {
        self.fill_from(&summarise_all(&[self.wheel], self.network)?[0]);
        Ok(())
    }

    fn fill_from(&mut self, summary: &Summary) {
        let files = summary.files.iter().map(|(path, file)| match &file.contents {
            FileContents::Module(ModuleFacts { code: Ok(code), .. }) => {
                (path.clone(), File::Code(code.clone()))
            }
            _ => (path.clone(), File::Opaque),
        });
        self.files = files.collect();
    }
}

fn list_modules(archive: &ZipArchive<RemoteFile>) -> BTreeMap<PathBuf, File> {
    let files = (0..archive.len()).filter_map(|position| {
        let installed = wheel::installed_path(&archive.name_for_index(position)?.ok()?);
        let path = installed.strip_prefix("/").ok()?.to_owned();
        if path.extension().is_some_and(|ending| ending == "py") {
            return Some((path, File::Unread(position)));
        }
        paths::is_shared_object(path.as_os_str().as_bytes()).then_some((path, File::Opaque))
    });
    files.collect()
}

fn read_module(archive: &mut ZipArchive<RemoteFile>, position: usize) -> io::Result<File> {
    let mut source = Vec::new();
    archive.by_index(position)?.take(MAX_SOURCE_LEN as u64 + 1).read_to_end(&mut source)?;
    Ok(ModuleFacts::read(Path::new(""), source)?.code.map_or(File::Opaque, File::Code))
}
