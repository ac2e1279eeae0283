//! Stages cache entries while they are written, and removes the entries that killed runs left.
//!
//! A writer holds a lock on its file, and the kernel drops that lock however the process ends. A
//! file that can be locked therefore has no writer.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use tempfile::NamedTempFile;

const PREFIX: &str = ".tmp";

/// Creates a locked temporary file in `folder`. Rename it with `persist` once it is complete.
pub fn create(folder: &Path, mode: u32) -> io::Result<NamedTempFile> {
    fs::create_dir_all(folder)?;
    loop {
        let staged = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder)?;
        // If the file system lacks locks, `remove_abandoned` cannot lock the file either.
        let _ = staged.as_file().lock();
        // Another run may have removed the file in the moment before it was locked.
        if staged.as_file().metadata()?.nlink() > 0 {
            return Ok(staged);
        }
    }
}

/// Removes the files that [`create`] made in `folder` for runs that have ended. Failures are
/// ignored, since a leftover file only wastes space.
pub fn remove_abandoned(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            // NFS grants an exclusive lock only on a file that is open for writing.
            && let Ok(file) = File::options().write(true).open(entry.path())
            && file.try_lock().is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_only_unlocked_files() {
        let folder = tempfile::tempdir().unwrap();
        let in_use = create(folder.path(), 0o600).unwrap();
        let [abandoned, entry] = [".tmpAb12Cd", "entry"].map(|name| folder.path().join(name));
        [&abandoned, &entry].iter().for_each(|path| fs::write(path, "bytes").unwrap());

        remove_abandoned(folder.path());
        assert!(!abandoned.exists());
        assert!(in_use.path().exists() && entry.exists());
    }
}
