//! A view of the file system in which a few files have other contents. uv can resolve a project
//! there, and write its lock, while the user's files stay as they are.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::error::{AtPath, Result};
use crate::source::{Scratch, paths, saving};

const ROOT: &str = "mirror";

/// The folders that lead to the replaced files are copies, and all else in them is a link to the
/// real thing. So a relative path reaches what it would reach from the real project.
#[derive(Debug)]
pub(super) struct Mirror(Option<Scratch>);

impl Mirror {
    /// `readers` are the files that may name those that are `replaced`.
    pub fn new<'a>(
        replaced: &[(&Path, &[u8])],
        readers: impl Iterator<Item = &'a Path>,
    ) -> Result<Self> {
        if replaced.is_empty() {
            return Ok(Self(None));
        }
        let (scratch, mut folders) = (Scratch::new()?, BTreeSet::new());
        for (path, contents) in replaced {
            let real = saving::destination(path);
            scratch.write(paths::under(ROOT.as_ref(), &real), contents)?;
            folders.extend(real.ancestors().skip(1).map(Path::to_owned));
        }
        for path in readers {
            // It may be reached through a link, in a folder that is not above the real one.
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

    /// Where `path` is in this view.
    pub fn path(&self, path: &Path) -> Result<PathBuf> {
        let Some(scratch) = &self.0 else { return Ok(path.to_owned()) };
        let real = match path.is_dir() {
            true => path.canonicalize(),
            false => paths::folder_or_dot(path)
                .canonicalize()
                .map(|folder| folder.join(path.file_name().unwrap_or_default())),
        };
        Ok(paths::under(&scratch.path(ROOT), &real.at(path)?))
    }

    /// Makes a plain file of one that was replaced, so that uv can write it, and gives its path.
    pub fn writable(&self, path: &Path) -> Result<PathBuf> {
        let copy = self.path(&saving::destination(path))?;
        assert!(self.0.is_some(), "the user's own file is never written");
        let contents = fs::read(&copy).at(path)?;
        fs::remove_file(&copy).and_then(|()| fs::write(&copy, contents)).at(&copy)?;
        Ok(copy)
    }

    /// The real file behind a path that may be in this view.
    pub fn real_path(&self, path: &Path) -> PathBuf {
        let inside = self
            .0
            .as_ref()
            .and_then(|it| Some(paths::tidy(path).strip_prefix(it.path(ROOT)).ok()?.to_owned()));
        inside.map_or_else(|| path.to_owned(), |it| Path::new("/").join(it))
    }

    /// `text`, with the real path for each path in this view.
    pub fn with_real_paths(&self, text: &str) -> String {
        match &self.0 {
            Some(scratch) => text.replace(&paths::text(&scratch.path(ROOT)), ""),
            None => text.to_owned(),
        }
    }
}

/// Links to each entry of `folder` that its copy under `root` does not have yet.
fn link_entries(folder: &Path, root: &Path) -> io::Result<()> {
    // A folder above the project may be one that can be entered and not listed.
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        // One of the user's own links has to stay inside the view, since it may lead to a replaced file.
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
