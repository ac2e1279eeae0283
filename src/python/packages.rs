//! The packages of an environment: which copy of each is imported, and which packages list a file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::sites::ImportRoot;
use crate::python::inspect::{Inspector, Package, RecordEntry};

/// Every package on an import path. Dereferences to the copies that imports find, sorted by name.
#[derive(Debug, Default)]
pub struct Packages {
    active: Vec<Arc<Package>>,
    /// Other copies, which come later on the path or were left behind by an upgrade.
    pub shadowed: Vec<Package>,
    /// The packages with two sets of metadata in one folder that match the files equally well.
    pub ambiguous: BTreeSet<String>,
    claims: FxHashMap<PathBuf, Vec<usize>>,
}

impl Packages {
    pub(super) fn read(inspector: &Inspector, roots: &[ImportRoot]) -> Self {
        let source = &inspector.system.source;
        let is_metadata = |path: &PathBuf| {
            path.extension().is_some_and(|suffix| suffix == "dist-info" || suffix == "egg-info")
        };
        let children = roots.iter().flat_map(|root| source.children(&root.path));
        let folders = children.filter(is_metadata).collect_vec();
        let mut all: Vec<_> =
            folders.par_iter().filter_map(|folder| inspector.package(folder)).collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));

        let mut packages = Self::default();
        for (_, copies) in &all.into_iter().chunk_by(|package| package.name.clone()) {
            let mut copies = copies.collect_vec();
            let first_site = copies[0].site.clone();
            if copies.len() > 1 {
                let rank = |copy: &Package| {
                    (copy.site != first_site, count_changed_files(inspector, copy))
                };
                let mut ranked = copies.into_iter().map(|copy| (rank(&copy), copy)).collect_vec();
                ranked.sort_by_key(|(rank, _)| *rank);
                if ranked[0].0 == ranked[1].0 {
                    packages.ambiguous.insert(ranked[0].1.name.clone());
                }
                copies = ranked.into_iter().map(|(_, copy)| copy).collect();
            }
            packages.shadowed.extend(copies.drain(1..));
            packages.active.extend(copies.into_iter().map(Arc::new));
        }
        for (index, package) in packages.active.iter().enumerate() {
            for file in &package.native_files {
                packages.claims.entry(file.path.clone()).or_default().push(index);
            }
        }
        packages
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Package>> {
        let index = self.active.binary_search_by(|package| package.name.as_str().cmp(name));
        index.ok().map(|index| &self.active[index])
    }

    /// Returns the indices of the packages whose `RECORD` lists this file.
    pub fn claimants(&self, path: &Path) -> &[usize] {
        self.claims.get(path).map_or(&[], Vec::as_slice)
    }
}

impl std::ops::Deref for Packages {
    type Target = [Arc<Package>];

    fn deref(&self) -> &Self::Target {
        &self.active
    }
}

/// Counts the files whose size differs from `RECORD`. All files count, because two releases often
/// have native files of equal size, and a release's metadata always matches its own `RECORD`.
fn count_changed_files(inspector: &Inspector, package: &Package) -> usize {
    let size = |file: &RecordEntry| Some(inspector.system.source.metadata(&file.path).ok()?.len);
    let files = inspector.recorded_files(package);
    files.iter().filter(|file| file.size.is_some() && size(file) != file.size).count()
}
