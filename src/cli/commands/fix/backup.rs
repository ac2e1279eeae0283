//! Keeps the installed files that a plan will delete or overwrite.
//!
//! Installing the old releases again would not be enough to undo a plan: an index may have dropped
//! one, or have another build under the same version.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::reverse_edit::has_secret;
use crate::error::{AtPath, Error, Result};
use crate::python::Environment;
use crate::python::inspect::{Package, recorded_files};
use crate::report::plan::Proposed;
use crate::safe_url::redact;
use crate::source::paths;

/// A folder in which each file lies under its whole path.
#[derive(Debug, Default)]
pub struct Backup {
    /// The packages of which it has every file.
    pub packages: Vec<String>,
    pub bytes: u64,
    /// The copies of the user's own files that a new release may overwrite, each after its original.
    strays: Vec<(PathBuf, PathBuf)>,
}

impl Backup {
    pub fn save(proposed: &Proposed, environment: &Environment, folder: &Path) -> Result<Self> {
        fs::create_dir(folder).at(folder)?;
        let (mut backup, mut folders) = (Self::default(), BTreeSet::new());
        for package in replaced(proposed, environment) {
            let Some(files) = files_of(package, environment) else { continue };
            refuse_linked_folders(package)?;
            let site = package.site.canonicalize().at(&package.site)?;
            let parents = files.iter().map(|file| paths::folder_of(file).to_owned());
            folders.extend(parents.filter(|it| it.starts_with(&site) && *it != site));
            // An installer deletes these before it writes their successors, so a link will do.
            backup.add(&files, folder, |file, copy| {
                fs::hard_link(file, copy).or_else(|_| fs::copy(file, copy).map(drop))
            })?;
            backup.packages.push(package.name.clone());
        }
        folders.extend(data_folders(environment));
        let mut strays = strays_in(&folders, environment);
        let overwritten = proposed.overwrites.iter().filter_map(|it| real_path(&it.file));
        let overwritten = overwritten.collect_vec();
        strays.retain(|it| !overwritten.contains(it));
        backup.strays = strays.iter().map(|it| (it.clone(), paths::under(folder, it))).collect();
        backup.add(&[overwritten, strays].concat(), folder, |file, copy| {
            fs::copy(file, copy).map(drop)
        })?;
        Ok(backup)
    }

    /// Keeps only those of the user's own files that the plan has `replaced`. Undo leaves the rest alone.
    pub fn drop_strays_except(&self, replaced: &BTreeSet<PathBuf>) -> Result<()> {
        let mut untouched = self.strays.iter().filter(|(file, _)| !replaced.contains(file));
        untouched.try_for_each(|(_, copy)| fs::remove_file(copy).at(copy))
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
    let prefix = own_prefix.unwrap_or(&installation.prefix);
    let real_prefix = prefix.canonicalize().ok()?;
    // `lib` may be a link to another disk.
    let inside = |path: &Path| {
        real_path(path)
            .filter(|real| paths::tidy(path).starts_with(prefix) || real.starts_with(&real_prefix))
    };
    Some(recorded_files(&package.site, &record).iter().filter_map(|it| inside(&it.path)).collect())
}

/// An installer deletes the files behind such a link, and may delete the link too.
fn refuse_linked_folders(package: &Package) -> Result<()> {
    let record = fs::read(record_of(package)).at(record_of(package))?;
    let files = recorded_files(&package.site, &record);
    let folders = files.iter().flat_map(|file| file.path.ancestors().skip(1));
    let mut own =
        folders.filter(|it| it.starts_with(&package.site) && *it != package.site).unique();
    match own.find(|folder| folder.is_symlink()) {
        Some(link) => Err(Error::invalid(link, "it is a link; put the real folder in its place")),
        None => Ok(()),
    }
}

/// The folders outside `site-packages` in which a wheel may put scripts and data. Outside a virtual
/// environment they hold a whole system's files, which are too many to save.
fn data_folders(environment: &Environment) -> Vec<PathBuf> {
    let installation = &environment.installation;
    let tops = ["bin", "etc", "include", "share"].iter().filter(|_| installation.is_virtual);
    let mut pending = tops.flat_map(|it| installation.prefix.join(it).canonicalize()).collect_vec();
    let mut folders = Vec::new();
    while let Some(folder) = pending.pop() {
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        let inner = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
        pending.extend(inner.map(|it| it.path()));
        folders.push(folder);
    }
    folders
}

/// The files in these folders that no package has, such as tuned kernel settings.
fn strays_in(folders: &BTreeSet<PathBuf>, environment: &Environment) -> Vec<PathBuf> {
    let folders = folders.iter().filter(|it| !it.ends_with("__pycache__"));
    let entries = folders.flat_map(|folder| fs::read_dir(folder).into_iter().flatten().flatten());
    let files = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_file()));
    let mut strays: BTreeSet<_> = files.map(|it| it.path()).collect();
    for owned in environment.packages.iter().filter_map(|it| files_of(it, environment)).flatten() {
        strays.remove(&owned);
    }
    strays.into_iter().collect()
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
