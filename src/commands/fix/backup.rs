//! Keeps the installed files that a plan will delete or overwrite.
//!
//! Installing the old releases again would not be enough to undo a plan: an index may have dropped
//! one, or have another build under the same version.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::reverse_edit::has_secret;
use crate::error::{AtPath, Result};
use crate::inspect::{Package, recorded_files};
use crate::python::Environment;
use crate::report::plan::Proposed;
use crate::safe_url::redact;
use crate::source::paths;

/// A folder in which each file lies under its whole path.
#[derive(Debug, Default)]
pub struct Backup {
    /// The packages of which it has every file.
    pub packages: Vec<String>,
    pub bytes: u64,
}

impl Backup {
    pub fn save(proposed: &Proposed, environment: &Environment, folder: &Path) -> Result<Self> {
        fs::create_dir(folder).at(folder)?;
        let mut backup = Self::default();
        for package in replaced(proposed, environment) {
            let Some(files) = files_of(package, environment) else { continue };
            // An installer deletes these before it writes their successors, so a link will do.
            backup.add(&files, folder, |file, copy| {
                fs::hard_link(file, copy).or_else(|_| fs::copy(file, copy).map(drop))
            })?;
            backup.packages.push(package.name.clone());
        }
        let overwritten = proposed.overwrites.iter().filter_map(|it| real_path(&it.file));
        backup
            .add(&overwritten.collect_vec(), folder, |file, copy| fs::copy(file, copy).map(drop))?;
        Ok(backup)
    }

    fn add(
        &mut self,
        files: &[PathBuf],
        folder: &Path,
        keep: fn(&Path, &Path) -> io::Result<()>,
    ) -> Result<()> {
        for file in files {
            let copy = paths::under(folder, file);
            // uv may have installed it as a link into its own cache, which can be cleaned.
            let file = &file.read_link().ok().filter(|it| it.is_absolute()).unwrap_or(file.clone());
            let size = match file.symlink_metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Ok(metadata) if metadata.is_dir() || copy.symlink_metadata().is_ok() => continue,
                metadata => metadata.at(file)?.len(),
            };
            fs::create_dir_all(paths::folder_of(&copy)).at(&copy)?;
            match without_secrets(file) {
                Some(text) => fs::write(&copy, text).at(&copy)?,
                None => keep(file, &copy).at(&copy)?,
            }
            self.bytes += size;
        }
        Ok(())
    }
}

/// The packages that do not list their files, and so cannot be kept.
pub fn unlisted<'a>(
    proposed: &'a Proposed,
    environment: &'a Environment,
) -> impl Iterator<Item = &'a Package> {
    replaced(proposed, environment).filter(|package| !record_of(package).exists())
}

/// conda keeps its own packages, and is asked to put them back.
fn replaced<'a>(
    proposed: &'a Proposed,
    environment: &'a Environment,
) -> impl Iterator<Item = &'a Package> {
    let names = proposed.changed_packages().filter(|it| environment.conda_package(it).is_none());
    names.filter_map(|name| Some(&**environment.packages.get(name)?))
}

/// Without those outside its installation, which no installer removes.
pub fn files_of(package: &Package, environment: &Environment) -> Option<Vec<PathBuf>> {
    let record = fs::read(record_of(package)).ok()?;
    let installation = &environment.installation;
    // The user's own site is `lib/python3.N/site-packages` under a prefix of its own.
    let own_prefix = package.site.ancestors().nth(3).filter(|_| !installation.is_virtual);
    let prefix = own_prefix.unwrap_or(&installation.prefix).canonicalize().ok()?;
    let files = recorded_files(&package.site, &record).into_iter();
    Some(files.filter_map(|it| real_path(&it.path)).filter(|it| it.starts_with(&prefix)).collect())
}

fn record_of(package: &Package) -> PathBuf {
    package.metadata.with_file_name("RECORD")
}

/// With no link among its folders.
fn real_path(file: &Path) -> Option<PathBuf> {
    Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?))
}

/// `direct_url.json` says where a package came from (PEP 610), which may be a signed URL.
fn without_secrets(file: &Path) -> Option<String> {
    let text = fs::read_to_string(Some(file).filter(|it| it.ends_with("direct_url.json"))?).ok()?;
    has_secret(text.as_bytes()).then(|| redact(&text).into_owned())
}
