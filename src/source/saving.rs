//! Writes the user's output files, atomically where possible.

use std::fs;
use std::io::ErrorKind::{NotFound, PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use super::{confine, paths};

/// Returns the file that a write to `path` would reach, whether or not that file exists yet.
pub fn destination(path: &Path) -> PathBuf {
    let mut path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    for _ in 0..confine::MAX_LINKS {
        let Ok(folder) = paths::parent(&path).canonicalize() else { break };
        path = folder.join(path.file_name().unwrap_or_default());
        // A symlink in `/proc` refers to a file descriptor, such as stdout, and not to a path.
        let Some(target) = path.read_link().ok().filter(|_| !path.starts_with("/proc")) else {
            break;
        };
        path = folder.join(target);
    }
    path
}

/// Replaces a file atomically, so that a failure leaves the old contents intact. A file that cannot
/// be replaced, such as a pipe or a file mounted into a container, is written in place.
pub fn save(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let file = destination(path);
    let existing = fs::symlink_metadata(&file).ok();
    if existing.as_ref().is_some_and(|it| !it.is_file()) {
        return fs::write(path, bytes);
    }
    replace(&file, existing, bytes).or_else(|error| match error.kind() {
        PermissionDenied | ReadOnlyFilesystem | ResourceBusy | NotFound => fs::write(path, bytes),
        _ => Err(error),
    })
}

fn replace(file: &Path, existing: Option<fs::Metadata>, bytes: &[u8]) -> io::Result<()> {
    let mut staged = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(paths::parent(file))?;
    if let Some(existing) = existing {
        // Check for write permission, because a rename would also replace a read-only file.
        fs::File::options().write(true).open(file)?;
        fchown(&staged, Some(existing.uid()), Some(existing.gid()))?;
        staged.as_file().set_permissions(existing.permissions())?;
    }
    staged.as_file_mut().write_all(bytes)?;
    staged.as_file().sync_all()?;
    Ok(staged.persist(file).map(drop)?)
}
