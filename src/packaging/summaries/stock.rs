//! Every wheel that can be judged with no network: those in the cache and in the catalogue.

use std::collections::BTreeSet;

use itertools::Itertools;
use rayon::prelude::*;

use super::bundle::CATALOGUE;
use super::{Cache, Place, Shelf, WheelFile, encoding};
use crate::native::elf::Machine;
use crate::python::inspect::{Declaration, Summary};
use crate::source::Sha256;
use crate::source::paths;

/// A wheel whose summary is at hand.
#[derive(Debug)]
pub struct Stocked {
    pub sha256: Sha256,
    pub declaration: Declaration,
}

impl WheelFile {
    /// It is never opened, since its hash finds its summary.
    pub fn of_stock(Stocked { sha256, declaration }: &Stocked) -> Self {
        let name = format!("{} {}", declaration.name, declaration.version);
        Self::new(name.clone(), Place::File(name.into()), Some(*sha256), None)
    }
}

/// A summary does not keep its wheel's tags, so its files have to show what it was built for.
/// `module_tag` is such as `cpython-311`.
pub fn stock(cache: &Cache, machine: Machine, module_tag: &str) -> Vec<Stocked> {
    let look = |sha256, bytes: &[u8]| {
        let summary = encoding::deserialise(bytes).ok().filter(|it| fits(it, machine, module_tag));
        let Summary { name, version, requires, .. } = summary?;
        Some(Stocked { sha256, declaration: Declaration { name, version, requires } })
    };
    let in_cache = |wheel| look(wheel, &cache.read(Shelf::Summaries, wheel)?);
    let cached: Vec<_> = cache.hashes().into_par_iter().filter_map(in_cache).collect();
    let all = cached.into_iter().chain(CATALOGUE.map(look).into_iter().flatten());
    all.sorted_by_key(|it| it.sha256.to_string())
        .unique_by(|it| (it.declaration.name.clone(), it.declaration.version.clone()))
        .collect()
}

fn fits(summary: &Summary, machine: Machine, module_tag: &str) -> bool {
    let machines =
        summary.objects().filter_map(|it| Some(it.tables.as_ref().ok()?.machine)).collect_vec();
    let tag_of = |name: &str| {
        let number = name.split_once(".cpython-")?.1.split(['-', '.']).next()?;
        Some(format!("cpython-{number}"))
    };
    let tags: BTreeSet<_> =
        summary.files.keys().filter_map(|path| tag_of(&paths::file_name(path))).collect();
    (machines.is_empty() || machines.contains(&machine))
        && (tags.is_empty() || tags.contains(module_tag))
}
