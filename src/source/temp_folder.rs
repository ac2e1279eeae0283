//! A private temporary folder for files that are passed to another program.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once};

use tempfile::TempDir;

use super::paths;
use crate::error::{AtPath, Result};

const PREFIX: &str = "stackcheck-";
/// A file that is created once the folder is locked. It also rules out a user's similar folder.
const MARKER: &str = ".scratch";

/// A temporary folder that is removed on drop or, if the process is killed, by the next run.
#[derive(Debug)]
pub struct TempFolder {
    folder: TempDir,
    /// The files that [`Self::write`] created, which exist only while they are open.
    files: Mutex<BTreeMap<PathBuf, File>>,
    _lock: File,
}

impl TempFolder {
    pub fn new() -> Result<Self> {
        static SWEPT: Once = Once::new();
        let parent = std::env::temp_dir();
        SWEPT.call_once(|| remove_abandoned(&parent));
        let create = || {
            let folder = tempfile::Builder::new()
                .prefix(PREFIX)
                .permissions(fs::Permissions::from_mode(0o700))
                .tempdir_in(parent.canonicalize()?)?;
            let lock = File::open(folder.path())?;
            lock.lock()?;
            File::create(folder.path().join(MARKER))?;
            Ok(Self { folder, files: Mutex::default(), _lock: lock })
        };
        create().at(&parent)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        paths::under(self.folder.path(), name.as_ref())
    }

    /// Writes a file that may hold credentials, and returns its path.
    ///
    /// The path is a symlink to an unnamed file that this process holds open, so the contents
    /// disappear when the process ends, even if it is killed.
    pub fn write(&self, name: impl AsRef<Path>, contents: &[u8]) -> Result<PathBuf> {
        let path = self.path(name);
        let write = || {
            let mut file = tempfile::tempfile_in(self.folder.path())?;
            file.write_all(contents)?;
            let process = Path::new("/proc").join(fs::read_link("/proc/self")?);
            fs::create_dir_all(paths::parent(&path))?;
            if path.is_symlink() || path.exists() {
                fs::remove_file(&path)?;
            }
            symlink(process.join(format!("fd/{}", file.as_raw_fd())), &path)?;
            io::Result::Ok(file)
        };
        let file = write().at(&path)?;
        self.files.lock().expect("nothing panics while it is held").insert(path.clone(), file);
        Ok(path)
    }
}

fn remove_abandoned(parent: &Path) {
    let user = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|it| it.is_dir() && it.uid() == user)
            && entry.path().join(MARKER).exists();
        if is_ours && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
            // A failure only wastes a little space, and the next run tries again.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
