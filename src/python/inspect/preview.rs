//! What the first bytes of a wheel's objects tell: enough to rule it out, never to pass it.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::{Read, Seek};
use std::path::Path;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use zip::ZipArchive;

use super::{Package, Summary};
use crate::matrix::libraries;
use crate::native::elf::{Head, Object};
use crate::native::libtorch;
use crate::source::{paths, wheel};

/// How much of an object is inflated before each look for its tables.
const HEAD_SIZES: [u64; 6] = [64 << 10, 256 << 10, 512 << 10, 1 << 20, 2 << 20, 3 << 20];
const METADATA_LIMIT: u64 = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Preview {
    /// Each `Requires-Dist`, as written.
    pub requires: Vec<String>,
    /// Each shared object, by its path from `site-packages`, with its links if they could be read.
    pub objects: Vec<(String, Option<Links>)>,
}

/// What one object asks of torch and of CUDA.
#[derive(Debug, Serialize, Deserialize)]
pub struct Links {
    /// Without those that its own wheel is seen to define.
    pub torch_symbols: Vec<String>,
    pub links_to_torch: bool,
    pub cuda_major: Option<u32>,
}

impl Preview {
    pub fn of_summary(summary: &Summary) -> Self {
        let objects = summary.files.iter().filter_map(|(path, file)| {
            let facts = file.object()?;
            let head = facts.tables.as_deref().ok().map(head_of);
            Some((paths::text(path), head, facts.cuda_major.clone().ok().flatten()))
        });
        Self::new(summary.requires.clone(), objects.collect())
    }

    /// Reads the largest objects first, for as long as `file` gives bytes. `None` if not even the
    /// metadata could be read.
    pub fn of_archive(file: impl Read + Seek) -> Option<Self> {
        let mut zip = ZipArchive::new(file).ok()?;
        let names = zip.file_names().flatten().map(String::from).collect_vec();
        let is_metadata = |name: &&String| {
            name.strip_suffix(".dist-info/METADATA").is_some_and(|it| !it.contains('/'))
        };
        let mut metadata = Vec::new();
        let member = zip.by_name(names.iter().find(is_metadata)?).ok()?;
        member.take(METADATA_LIMIT).read_to_end(&mut metadata).ok()?;
        let requires = Package::parse(Path::new("/"), &metadata, b"")?.requires;

        let objects = names.iter().filter(|name| paths::is_shared_object(name.as_bytes()));
        let objects =
            objects.sorted_by_cached_key(|name| Reverse(size_of(&zip, name))).collect_vec();
        let objects = objects.into_iter().map(|name| {
            let installed = paths::text(&wheel::installed_path(name))[1..].to_owned();
            (installed, zip.by_name(name).ok().and_then(read_head), None)
        });
        Some(Self::new(requires, objects.collect()))
    }

    /// Each object comes with the CUDA major of its kernels, where that is known.
    fn new(requires: Vec<String>, objects: Vec<(String, Option<Head>, Option<u32>)>) -> Self {
        let heads = objects.iter().filter_map(|(_, head, _)| head.as_ref());
        let defined: BTreeSet<_> = heads.flat_map(|head| &head.exports).collect();
        let links = |Head { imports, libraries, .. }: &Head, of_kernels: Option<u32>| {
            let of_torch =
                imports.iter().filter(|it| libtorch::owns(it.as_bytes()) && !defined.contains(it));
            let linked = libraries.iter().filter_map(|name| libraries::cuda_major(name)).min();
            Links {
                torch_symbols: of_torch.cloned().collect(),
                links_to_torch: libraries.iter().any(|name| libtorch::is_library(name)),
                cuda_major: linked.or(of_kernels),
            }
        };
        let objects = objects.iter().map(|(path, head, major)| {
            (path.clone(), head.as_ref().map(|head| links(head, *major)))
        });
        Self { requires, objects: objects.collect() }
    }

    pub fn links(&self) -> impl Iterator<Item = &Links> {
        self.objects.iter().filter_map(|(_, links)| links.as_ref())
    }

    pub fn is_whole(&self) -> bool {
        self.links().count() == self.objects.len()
    }
}

fn size_of(zip: &ZipArchive<impl Read + Seek>, name: &str) -> Option<u64> {
    Some(zip.by_index_data(zip.index_for_name(name)?).ok()?.compressed_size())
}

fn read_head(mut member: impl Read) -> Option<Head> {
    let mut bytes = Vec::new();
    HEAD_SIZES.into_iter().find_map(|size| {
        let more = member.by_ref().take(size - bytes.len() as u64).read_to_end(&mut bytes);
        more.ok().filter(|&count| count > 0).and_then(|_| Head::find(&bytes))
    })
}

fn head_of(object: &Object) -> Head {
    let imports = object.symbols.imports().filter(|import| !import.weak);
    Head {
        imports: imports.map(|import| import.text()).collect(),
        exports: object.symbols.exports(libtorch::owns),
        libraries: object.needed_names().map(str::to_owned).collect(),
    }
}
