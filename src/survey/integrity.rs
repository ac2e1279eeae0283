//! The native files on disk, held against what each package's `RECORD` says of them.

use std::io;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use itertools::Itertools;
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use crate::elf::{ElfError, sections};
use crate::python::package::Recorded;
use crate::python::{Environment, Origin, Package};
use crate::source::Source;

#[derive(Debug, Default)]
pub struct Integrity<'a> {
    pub damaged: Vec<Damaged<'a>>,
    pub contested: Vec<Contested<'a>>,
}

#[derive(Debug)]
pub struct Damaged<'a> {
    pub package: &'a Package,
    pub record: &'a Recorded,
    /// `None` if the file is gone.
    pub size: Option<u64>,
}

/// A file that packages claim with different contents.
#[derive(Debug)]
pub struct Contested<'a> {
    pub path: PathBuf,
    pub claimants: Vec<&'a Package>,
    /// `None` if the file is none of theirs.
    pub winner: Option<&'a Package>,
}

type Claim<'a> = (&'a Package, &'a Recorded);

impl<'a> Integrity<'a> {
    pub(super) fn examine(source: &Source, environment: &'a Environment) -> Self {
        // conda rewrites files as it installs them, so their `RECORD` lines are wrong.
        let packages =
            environment.packages.iter().filter(|package| package.origin != Origin::Conda);
        let claims = packages
            .flat_map(|package| package.native_files.iter().map(move |file| (package, file)));
        let by_path = claims.into_group_map_by(|(_, file)| file.path.as_path());
        let by_path = by_path.into_iter().sorted_by_key(|(path, _)| *path).collect_vec();
        let each = by_path.par_iter().map(|(path, claims)| Self::of_file(source, path, claims));
        each.reduce(Self::default, |mut all, one| {
            all.damaged.extend(one.damaged);
            all.contested.extend(one.contested);
            all
        })
    }

    fn of_file(source: &Source, path: &Path, claims: &[Claim<'a>]) -> Self {
        let damaged = |size| {
            let damaged =
                claims.iter().map(|&(package, record)| Damaged { package, record, size }).collect();
            Self { damaged, contested: Vec::new() }
        };
        let size = match source.metadata(path) {
            Ok(found) => found.len,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return damaged(None),
            Err(_) => return Self::default(),
        };
        if claims.iter().all(|(_, record)| record.size > Some(size)) && is_cut_short(source, path) {
            return damaged(Some(size));
        }
        if claims.iter().map(|(_, record)| &record.sha256).all_equal() {
            return Self::default();
        }
        let mut fitting =
            claims.iter().filter(|(_, record)| record.size == Some(size)).collect_vec();
        if fitting.len() > 1 {
            let hash = sha256(source, path).ok();
            fitting.retain(|(_, record)| record.sha256 == hash);
        }
        let claimants = claims.iter().map(|(package, _)| *package).collect();
        let winner = fitting.first().map(|(package, _)| *package);
        Self {
            damaged: Vec::new(),
            contested: vec![Contested { path: path.to_owned(), claimants, winner }],
        }
    }
}

/// A file that was stripped is smaller too, and whole: its section headers, which come last, are there.
fn is_cut_short(source: &Source, path: &Path) -> bool {
    let found = source.open(path).map(|blob| sections::find(&blob, ".text"));
    matches!(found, Ok(Err(ElfError::CutShort | ElfError::Empty | ElfError::NotElf)))
}

fn sha256(source: &Source, path: &Path) -> io::Result<String> {
    let blob = source.open(path)?;
    let mut hasher = Sha256::new();
    const CHUNK: usize = 1 << 20;
    for offset in (0..blob.len()).step_by(CHUNK) {
        hasher.update(blob.read_up_to(offset, CHUNK as u64)?);
    }
    Ok(URL_SAFE_NO_PAD.encode(hasher.finalize()))
}
