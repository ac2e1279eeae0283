//! Previews a wheel from the first bytes of its shared objects. A preview can show that a wheel is
//! incompatible, but never that it is compatible.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::{Read, Seek};
use std::path::Path;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use zip::ZipArchive;

use super::{Package, Summary};
use crate::matrix::libraries;
use crate::native::elf::{ElfHead, Object};
use crate::native::libtorch;
use crate::source::{paths, wheel};

/// How many bytes of an object to inflate before each attempt to find its tables.
const HEAD_SIZES: [u64; 6] = [64 << 10, 256 << 10, 512 << 10, 1 << 20, 2 << 20, 3 << 20];
const MAX_METADATA_LEN: u64 = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Preview {
    /// Each `Requires-Dist`, as written.
    pub requires: Vec<String>,
    /// Each shared object's path from `site-packages`, and its requirements if they were readable.
    pub objects: Vec<(String, Option<ObjectNeeds>)>,
}

/// What one shared object requires of torch and CUDA.
#[derive(Debug, Serialize, Deserialize)]
pub struct ObjectNeeds {
    /// The imported torch symbols, except those that the wheel is known to define itself.
    pub torch_symbols: Vec<String>,
    pub links_to_torch: bool,
    pub cuda_major: Option<u32>,
}

impl Preview {
    pub fn from_summary(summary: &Summary) -> Self {
        let objects = summary.files.iter().filter_map(|(path, file)| {
            let facts = file.object()?;
            let head = facts.tables.as_deref().ok().map(to_head);
            Some((paths::text(path), head, facts.cuda_major.clone().ok().flatten()))
        });
        Self::new(summary.requires.clone(), objects.collect())
    }

    /// Previews a wheel, largest objects first, until `file` stops providing bytes. Returns `None`
    /// if the metadata cannot be read.
    pub fn from_archive(file: impl Read + Seek) -> Option<Self> {
        let mut zip = ZipArchive::new(file).ok()?;
        let names = zip.file_names().flatten().map(String::from).collect_vec();
        let is_metadata = |name: &&String| {
            name.strip_suffix(".dist-info/METADATA").is_some_and(|it| !it.contains('/'))
        };
        let mut metadata = Vec::new();
        let member = zip.by_name(names.iter().find(is_metadata)?).ok()?;
        member.take(MAX_METADATA_LEN).read_to_end(&mut metadata).ok()?;
        let requires = Package::parse(Path::new("/"), &metadata, b"")?.requires;

        let objects = names.iter().filter(|name| paths::is_shared_object(name.as_bytes()));
        let objects =
            objects.sorted_by_cached_key(|name| Reverse(compressed_size(&zip, name))).collect_vec();
        let objects = objects.into_iter().map(|name| {
            let installed = paths::text(&wheel::installed_path(name))[1..].to_owned();
            (installed, zip.by_name(name).ok().and_then(read_head), None)
        });
        Some(Self::new(requires, objects.collect()))
    }

    /// Builds a preview from each object's path, symbols and, if known, the CUDA major of its
    /// kernels.
    fn new(requires: Vec<String>, objects: Vec<(String, Option<ElfHead>, Option<u32>)>) -> Self {
        let heads = objects.iter().filter_map(|(_, head, _)| head.as_ref());
        let defined: BTreeSet<_> = heads.flat_map(|head| &head.exports).collect();
        let links = |ElfHead { imports, libraries, .. }: &ElfHead, kernel_major: Option<u32>| {
            let torch_symbols = imports
                .iter()
                .filter(|it| libtorch::is_symbol(it.as_bytes()) && !defined.contains(it));
            let linked = libraries.iter().filter_map(|name| libraries::cuda_major(name)).min();
            ObjectNeeds {
                torch_symbols: torch_symbols.cloned().collect(),
                links_to_torch: libraries.iter().any(|name| libtorch::is_library(name)),
                cuda_major: linked.or(kernel_major),
            }
        };
        let objects = objects.iter().map(|(path, head, major)| {
            (path.clone(), head.as_ref().map(|head| links(head, *major)))
        });
        Self { requires, objects: objects.collect() }
    }

    pub fn needs(&self) -> impl Iterator<Item = &ObjectNeeds> {
        self.objects.iter().filter_map(|(_, links)| links.as_ref())
    }

    pub fn is_complete(&self) -> bool {
        self.needs().count() == self.objects.len()
    }
}

fn compressed_size(zip: &ZipArchive<impl Read + Seek>, name: &str) -> Option<u64> {
    Some(zip.by_index_data(zip.index_for_name(name)?).ok()?.compressed_size())
}

fn read_head(mut member: impl Read) -> Option<ElfHead> {
    let mut bytes = Vec::new();
    HEAD_SIZES.into_iter().find_map(|size| {
        let more = member.by_ref().take(size - bytes.len() as u64).read_to_end(&mut bytes);
        more.ok().filter(|&count| count > 0).and_then(|_| ElfHead::find(&bytes))
    })
}

fn to_head(object: &Object) -> ElfHead {
    let imports = object.symbols.imports().filter(|import| !import.weak);
    ElfHead {
        imports: imports.map(|import| import.text()).collect(),
        exports: object.symbols.exports(libtorch::is_symbol),
        libraries: object.needed_names().map(str::to_owned).collect(),
    }
}
