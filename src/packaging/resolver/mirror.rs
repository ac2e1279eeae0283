//! A view of the file system in which a few files have different contents. uv can resolve a project
//! and write its lock there, without changing the user's files.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::error::{AtPath, Result};
use crate::source::{TempFolder, paths, saving};

const ROOT: &str = "mirror";

/// The ancestors of the replaced files are real folders, and their other entries are symlinks to
/// the originals. So relative paths resolve as in the real project. Holds `None` if nothing is
/// replaced.
#[derive(Debug)]
pub struct Mirror(Option<TempFolder>);

impl Mirror {
    /// Creates the mirror. `referrers` are the files that may refer to the `replaced` files.
    pub fn new<'a>(
        replaced: &[(&Path, &[u8])],
        referrers: impl Iterator<Item = &'a Path>,
    ) -> Result<Self> {
        if replaced.is_empty() {
            return Ok(Self(None));
        }
        let (scratch, mut folders) = (TempFolder::new()?, BTreeSet::new());
        for (path, contents) in replaced {
            let real = saving::destination(path);
            scratch.write(paths::under(ROOT.as_ref(), &real), contents)?;
            folders.extend(real.ancestors().skip(1).map(Path::to_owned));
        }
        for path in referrers {
            // The path may pass through a symlink in a folder that is not above the real file.
            for folder in std::path::absolute(path).at(path)?.ancestors().skip(1) {
                folders.extend(folder.canonicalize().at(folder)?.ancestors().map(Path::to_owned));
            }
        }
        let root = scratch.path(ROOT);
        for folder in &folders {
            let copy = paths::under(&root, folder);
            fs::create_dir_all(&copy).at(copy)?;
        }
        folders.iter().try_for_each(|folder| link_entries(folder, &root).at(folder))?;
        Ok(Self(Some(scratch)))
    }

    /// Returns the location of `path` in the mirror.
    pub fn path(&self, path: &Path) -> Result<PathBuf> {
        let Some(scratch) = &self.0 else { return Ok(path.to_owned()) };
        let name = path.file_name().unwrap_or_default();
        let real = match path.is_dir() {
            true => path.canonicalize(),
            false => paths::parent_or_dot(path).canonicalize().map(|folder| folder.join(name)),
        };
        Ok(paths::under(&scratch.path(ROOT), &real.at(path)?))
    }

    /// Turns a replaced file into a regular file that uv can write, and returns its path.
    pub fn writable(&self, path: &Path) -> Result<PathBuf> {
        let copy = self.path(&saving::destination(path))?;
        assert!(self.0.is_some(), "the user's own file is never written");
        let contents = fs::read(&copy).at(path)?;
        fs::remove_file(&copy).and_then(|()| fs::write(&copy, contents)).at(&copy)?;
        Ok(copy)
    }

    /// Maps a path in the mirror to the real file. Any other path is returned unchanged.
    pub fn real_path(&self, path: &Path) -> PathBuf {
        let Some(scratch) = &self.0 else { return path.to_owned() };
        match paths::normalise(path).strip_prefix(scratch.path(ROOT)) {
            Ok(inside) => Path::new("/").join(inside),
            Err(_) => path.to_owned(),
        }
    }

    /// Replaces each mirror path in `text` with the real path.
    pub fn with_real_paths(&self, text: &str) -> String {
        let Some(scratch) = &self.0 else { return text.to_owned() };
        text.replace(&paths::text(&scratch.path(ROOT)), "")
    }
}

/// Creates a symlink for each entry of `folder` that its copy under `root` does not have yet.
fn link_entries(folder: &Path, root: &Path) -> io::Result<()> {
    // A folder above the project may be searchable but not readable.
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        // The user's symlinks must stay inside the mirror, as they may point to a replaced file.
        let target = match path.read_link() {
            Ok(target) if target.is_absolute() => paths::under(root, &target),
            Ok(target) => target,
            Err(_) => path.clone(),
        };
        match symlink(target, paths::under(root, &path)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
