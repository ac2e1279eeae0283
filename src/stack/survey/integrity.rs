//! The native files of a world, held against what each package's `RECORD` says of them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::package_loader::PackageLoader;
use crate::python::inspect::{Inspector, Module, Origin, Package, Recorded, object_names};
use crate::python::{Environment, torch};
use crate::source::paths;

/// The files that are not as their packages wrote them.
#[derive(Debug, Default)]
pub struct Integrity {
    pub damaged: Vec<Damaged>,
    pub contested: Vec<Contested>,
}

/// A file that is gone, cut short or altered.
#[derive(Debug)]
pub struct Damaged {
    pub path: PathBuf,
    /// `None` if the file is gone.
    pub size: Option<u64>,
    /// Whether its package always imports it, or names it and has no other native file left.
    pub is_vital: bool,
    /// Each package that lists it, with the size that it should have.
    pub claims: Vec<(Arc<Package>, Option<u64>)>,
}

/// A file that packages claim with different contents.
#[derive(Debug)]
pub struct Contested {
    pub path: PathBuf,
    pub claimants: Vec<Arc<Package>>,
    /// `None` if the file is none of theirs.
    pub winner: Option<Arc<Package>>,
}

type Claim<'a> = (&'a Arc<Package>, &'a Recorded);

impl Integrity {
    pub(super) fn examine(loader: &PackageLoader, verifies_hashes: bool) -> Self {
        let (inspector, environment) = (loader.inspector, loader.environment);
        // conda rewrites files as it installs them, so their `RECORD` lines are wrong.
        let packages =
            environment.packages.iter().filter(|package| package.origin != Origin::Conda);
        let claims = packages
            .flat_map(|package| package.native_files.iter().map(move |file| (package, file)));
        let by_path = claims.into_group_map_by(|(_, file)| file.path.as_path());
        let by_path = by_path.into_iter().sorted_by_key(|(path, _)| *path).collect_vec();
        let each = by_path
            .par_iter()
            .map(|(path, claims)| Self::of_file(inspector, path, claims, verifies_hashes));
        let mut all = each.reduce(Self::default, |mut all, one| {
            all.damaged.extend(one.damaged);
            all.contested.extend(one.contested);
            all
        });
        for lost in &mut all.damaged {
            let module = environment
                .short(&lost.path)
                .split('.')
                .next()
                .unwrap_or_default()
                .replace('/', ".");
            let (package, name) = (&lost.claims[0].0, paths::file_name(&lost.path));
            let is_last =
                package.native_files.iter().all(|file| environment.owner_at(&file.path).is_none());
            let names_it = |module: &Module| is_last && module.mentions(object_names(&name)[0]);
            let closures = loader.closures.of_package(package);
            lost.is_vital = closures
                .iter()
                .any(|closure| closure.imports(&module) || closure.modules.iter().any(names_it));
        }
        all.damaged.extend(lost_torch_version(inspector, environment));
        all
    }

    fn of_file(
        inspector: &Inspector,
        path: &Path,
        claims: &[Claim],
        verifies_hashes: bool,
    ) -> Self {
        let damaged = |size| {
            let claims = claims.iter().map(|&(package, record)| (Arc::clone(package), record.size));
            let file =
                Damaged { path: path.to_owned(), size, is_vital: false, claims: claims.collect() };
            Self { damaged: vec![file], contested: Vec::new() }
        };
        let size = match inspector.system.source.metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return damaged(None),
            found => inspector.noted(path, found).map(|found| found.len),
        };
        let Some(size) = size else { return Self::default() };
        if claims.iter().all(|(_, record)| record.size > Some(size)) && inspector.is_cut_short(path)
        {
            return damaged(Some(size));
        }
        if claims.iter().map(|(_, record)| &record.sha256).all_equal() {
            // A file of another size may only have been stripped.
            let Recorded { sha256, size: recorded_size, .. } = claims[0].1;
            let is_altered = verifies_hashes
                && *recorded_size == Some(size)
                // Some builders write it in hexadecimal, against the specification.
&& sha256.as_ref().is_some_and(|hash| hash.len() != 64)
                && inspector.sha256(path).is_some_and(|hash| Some(hash) != *sha256);
            return if is_altered { damaged(Some(size)) } else { Self::default() };
        }
        let mut fitting =
            claims.iter().filter(|(_, record)| record.size == Some(size)).collect_vec();
        if fitting.len() > 1 {
            let hash = inspector.sha256(path);
            fitting.retain(|(_, record)| record.sha256 == hash);
        }
        let claimants = claims.iter().map(|&(package, _)| Arc::clone(package)).collect();
        let winner = fitting.first().map(|&&(package, _)| Arc::clone(package));
        Self {
            damaged: Vec::new(),
            contested: vec![Contested { path: path.to_owned(), claimants, winner }],
        }
    }
}

/// `torch/version.py`, if it is gone or does not say what `import torch` reads from it.
fn lost_torch_version(inspector: &Inspector, environment: &Environment) -> Option<Damaged> {
    let (folder, _) = environment.torch.as_ref()?;
    if torch::installed::stated_build(inspector, folder).is_some() {
        return None;
    }
    let path = folder.join("version.py");
    let size = match inspector.system.source.open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        file => Some(inspector.noted(&path, file)?.len()),
    };
    let package = Arc::clone(environment.packages.iter().find(|it| it.name == "torch")?);
    Some(Damaged { path, size, is_vital: true, claims: vec![(package, None)] })
}
