//! Compares the native files of a world with the `RECORD` of each package.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::package_imports::LoadOutcome;
use super::package_loader::PackageLoader;
use crate::python::inspect::{Inspector, Origin, Package, RecordEntry, object_names};
use crate::python::{Environment, torch};
use crate::source::paths;

/// The files that differ from what their packages installed.
#[derive(Debug, Default)]
pub struct Integrity {
    pub damaged: Vec<DamagedFile>,
    pub conflicts: Vec<FileConflict>,
}

/// A file that is missing, truncated or modified.
#[derive(Debug)]
pub struct DamagedFile {
    pub path: PathBuf,
    /// The size on disk, or `None` if the file is missing.
    pub size: Option<u64>,
    /// Whether the package always imports the file, or names it and has no other native file left.
    pub is_required: bool,
    /// Each package that lists the file, and the size that its `RECORD` gives.
    pub claims: Vec<(Arc<Package>, Option<u64>)>,
}

/// A file that several packages install with different contents.
#[derive(Debug)]
pub struct FileConflict {
    pub path: PathBuf,
    pub claimants: Vec<Arc<Package>>,
    /// The package whose contents are on disk, or `None` if the file matches no package.
    pub winner: Option<Arc<Package>>,
}

type Claim<'a> = (&'a Arc<Package>, &'a RecordEntry);

impl Integrity {
    pub(super) fn check(loader: &PackageLoader, verifies_hashes: bool) -> Self {
        let (inspector, environment) = (loader.inspector, loader.environment);
        // conda rewrites files as it installs them, so their `RECORD` lines are wrong.
        let packages =
            environment.packages.iter().filter(|package| package.origin != Origin::Conda);
        let claims = packages
            .flat_map(|package| package.native_files.iter().map(move |file| (package, file)));
        let by_path = claims.into_group_map_by(|(_, file)| file.path.as_path());
        let by_path = by_path.into_iter().sorted_by_key(|(path, _)| *path).collect_vec();
        let per_file = by_path
            .par_iter()
            .map(|(path, claims)| Self::check_file(inspector, path, claims, verifies_hashes));
        let mut all = per_file.reduce(Self::default, |mut all, one| {
            all.damaged.extend(one.damaged);
            all.conflicts.extend(one.conflicts);
            all
        });
        for damaged in &mut all.damaged {
            let (package, name) = (&damaged.claims[0].0, paths::file_name(&damaged.path));
            let is_last =
                package.native_files.iter().all(|file| environment.owner_at(&file.path).is_none());
            let imports = &loader.imports;
            damaged.is_required = imports.of_package(package).iter().any(|import| {
                imports.outcome(import, &damaged.path) == LoadOutcome::Raised
                    || is_last && imports.mentions(import, object_names(&name)[0])
            });
        }
        all.damaged.extend(check_torch_version(inspector, environment));
        all
    }

    fn check_file(inspector: &Inspector, path: &Path, claims: &[Claim], verify: bool) -> Self {
        let damaged = |size| {
            let claims = claims.iter().map(|&(owner, record)| (Arc::clone(owner), record.size));
            let file = DamagedFile {
                path: path.into(),
                size,
                is_required: false,
                claims: claims.collect(),
            };
            Self { damaged: vec![file], conflicts: Vec::new() }
        };
        let size = match inspector.system.source.metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return damaged(None),
            found => inspector.ok_or_record(path, found).map(|found| found.len),
        };
        let Some(size) = size else { return Self::default() };
        if claims.iter().all(|(_, claim)| claim.size > Some(size)) && inspector.is_truncated(path) {
            return damaged(Some(size));
        }
        if claims.iter().map(|(_, record)| &record.sha256).all_equal() {
            // A file of a different size may only have been stripped.
            let RecordEntry { sha256, size: recorded_size, .. } = claims[0].1;
            // Some build tools write the hash in hexadecimal, against the specification.
            let is_base64 = sha256.as_ref().is_some_and(|hash| hash.len() != 64);
            let is_altered = verify
                && *recorded_size == Some(size)
                && is_base64
                && inspector.sha256(path).is_some_and(|hash| Some(hash) != *sha256);
            return if is_altered { damaged(Some(size)) } else { Self::default() };
        }
        let mut matching =
            claims.iter().filter(|(_, claim)| claim.size == Some(size)).collect_vec();
        if matching.len() > 1 {
            let hash = inspector.sha256(path);
            matching.retain(|(_, record)| record.sha256 == hash);
        }
        let claimants = claims.iter().map(|&(package, _)| Arc::clone(package)).collect();
        let winner = matching.first().map(|&&(package, _)| Arc::clone(package));
        let conflicts = vec![FileConflict { path: path.to_owned(), claimants, winner }];
        Self { damaged: Vec::new(), conflicts }
    }
}

/// Reports `torch/version.py` if it is missing, or lacks the values that `import torch` reads.
fn check_torch_version(inspector: &Inspector, environment: &Environment) -> Option<DamagedFile> {
    let (folder, _) = environment.torch.as_ref()?;
    if torch::installed::read_build(inspector, folder).is_some() {
        return None;
    }
    let path = folder.join("version.py");
    let size = match inspector.system.source.open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        file => Some(inspector.ok_or_record(&path, file)?.len()),
    };
    let package = Arc::clone(environment.packages.iter().find(|package| package.name == "torch")?);
    Some(DamagedFile { path, size, is_required: true, claims: vec![(package, None)] })
}
