//! Cache entries that are still being written, and the removal of those that killed runs left.
//!
//! A writer holds a lock on its file, and the kernel drops that lock however the process ends. A
//! file that can be locked therefore has no writer.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use tempfile::NamedTempFile;

const PREFIX: &str = ".tmp";

/// A locked temporary file in `folder`, to be renamed with `persist` once it is whole.
pub fn create(folder: &Path, mode: u32) -> io::Result<NamedTempFile> {
    fs::create_dir_all(folder)?;
    loop {
        let staged = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder)?;
        // On a file system without locks, `remove_abandoned` cannot take one either.
        let _ = staged.as_file().lock();
        // Another run may have removed the file in the moment before it was locked.
        if staged.as_file().metadata()?.nlink() > 0 {
            return Ok(staged);
        }
    }
}

/// Removes the files that [`create`] made in `folder` for runs that have ended. A file that cannot
/// be removed only takes up room, so that is no error.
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
    fn only_a_file_without_a_writer_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let in_use = create(folder.path(), 0o600).unwrap();
        let [abandoned, entry] = [".tmpAb12Cd", "entry"].map(|name| folder.path().join(name));
        [&abandoned, &entry].iter().for_each(|path| fs::write(path, "bytes").unwrap());

        remove_abandoned(folder.path());
        assert!(!abandoned.exists());
        assert!(in_use.path().exists() && entry.exists());
    }
}
