//! The packages of an environment: which copy of each an import finds, and who claims a file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::sites::Root;
use crate::python::inspect::{Inspector, Package, Recorded, recorded_files};

/// Every package on an import path. As a slice, the copies that an import finds, sorted by name.
#[derive(Debug, Default)]
pub struct Packages {
    active: Vec<Arc<Package>>,
    /// Further copies, which come later on the path or were left behind by an upgrade.
    pub hidden: Vec<Package>,
    /// Those with two sets of metadata in one folder, which its files fit equally well.
    pub tied: BTreeSet<String>,
    claims: FxHashMap<PathBuf, Vec<usize>>,
}

impl Packages {
    pub(super) fn read(inspector: &Inspector, roots: &[Root]) -> Self {
        let source = &inspector.system.source;
        let is_metadata = |path: &PathBuf| {
            path.extension().is_some_and(|ending| ending == "dist-info" || ending == "egg-info")
        };
        let folders = roots
            .iter()
            .flat_map(|root| source.children(&root.path))
            .filter(is_metadata)
            .collect_vec();
        let mut all: Vec<_> =
            folders.par_iter().filter_map(|folder| inspector.package(folder)).collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));

        let mut packages = Self::default();
        for (_, copies) in &all.into_iter().chunk_by(|package| package.name.clone()) {
            let mut copies = copies.collect_vec();
            let first_site = copies[0].site.clone();
            if copies.len() > 1 {
                let rank =
                    |copy: &Package| (copy.site != first_site, files_changed(inspector, copy));
                let mut ranked = copies.into_iter().map(|copy| (rank(&copy), copy)).collect_vec();
                ranked.sort_by_key(|(rank, _)| *rank);
                packages
                    .tied
                    .extend((ranked[0].0 == ranked[1].0).then(|| ranked[0].1.name.clone()));
                copies = ranked.into_iter().map(|(_, copy)| copy).collect();
            }
            packages.hidden.extend(copies.drain(1..));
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

    /// The indices of the packages whose `RECORD` lists this file.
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

/// How many of its files are not the size that it recorded. Two releases often have native files of
/// equal sizes, so those of Python count too. Its own metadata is always as recorded.
fn files_changed(inspector: &Inspector, package: &Package) -> usize {
    let record = inspector.bytes(&package.metadata.with_file_name("RECORD")).unwrap_or_default();
    let size =
        |file: &Recorded| inspector.system.source.metadata(&file.path).map(|found| found.len).ok();
    let files = recorded_files(&package.site, &record);
    files.iter().filter(|file| file.size.is_some() && size(file) != file.size).count()
}
