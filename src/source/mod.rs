//! Where bytes come from: this machine, a root folder, or an archive. Every read of the system
//! under inspection goes through [`Source`], so the code above it cannot tell them apart.

mod archive;
mod blob;
mod confine;
mod edit;
mod entry;
pub mod image;
mod location;
mod overlay;
pub mod paths;
mod progress;
pub mod remote;
mod rights;
pub mod saving;
mod scratch;
mod sha256;
pub mod staging;
mod system;
pub mod wheel;

use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use self::archive::Archive;
pub use self::blob::Blob;
pub use self::edit::Edit;
pub use self::entry::{Entry, FileId, Kind, Metadata};
pub use self::location::Location;
pub use self::overlay::Overlay;
pub use self::progress::Progress;
pub use self::scratch::Scratch;
pub use self::sha256::Sha256;
pub use self::system::{System, Variables};

/// The largest file that is read whole. A wheel's `RECORD` reaches a few megabytes.
const WHOLE_FILE_LIMIT: u64 = 64 << 20;

/// How much of a file the kernel reads to tell how to run it. An image keeps this much of every file.
pub const HEAD_LEN: u64 = 256;

/// Through `..` or links, a short pattern in an inspected file could match without end.
const GLOB_LIMIT: usize = 50_000;

/// How many threads read files. On a server with hundreds of cores, starting one for each would
/// take longer than the work.
pub fn reader_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(16)
}

/// A file tree. Cheap to clone.
#[derive(Debug, Clone)]
pub enum Source {
    Live,
    /// A folder that stands for `/`. No path or link leads out of it.
    Folder(PathBuf),
    Archive(Arc<Archive>),
    /// Another tree, as it would be with some files added and some removed.
    Changed(Arc<Source>, Arc<Overlay>),
}

impl Source {
    pub fn empty() -> Self {
        Self::Archive(Arc::default())
    }

    /// The tree under `root`, which is not resolved: `/proc/PID/root` reads as a link to `/`, and
    /// leads into another mount namespace.
    pub fn inside(&self, root: &Path) -> Self {
        match self {
            Self::Live => Self::Folder(root.join("")),
            Self::Folder(outer) => self
                .canonicalize(root)
                .map_or_else(|_| Self::empty(), |real| Self::Folder(paths::under(outer, &real))),
            Self::Archive(_) | Self::Changed(..) => Self::empty(),
        }
    }

    /// Where a file at `path` would really lie: with the links among its folders followed, as far as
    /// those exist.
    pub fn destination(&self, path: &Path) -> io::Result<PathBuf> {
        let link_target = |step: &Path| Ok(self.link_target(step).unwrap_or(None));
        let folder = confine::resolve(paths::folder_of(path), link_target)?;
        Ok(folder.join(path.file_name().unwrap_or_default()))
    }

    /// Follows links.
    pub fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        match self {
            Self::Live => fs::metadata(path).map(Metadata::from),
            _ => self.entry(&self.canonicalize(path)?),
        }
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.metadata(path.as_ref()).is_ok()
    }

    pub fn is_dir(&self, path: impl AsRef<Path>) -> bool {
        self.metadata(path.as_ref()).is_ok_and(|found| found.kind == Kind::Directory)
    }

    pub fn is_file(&self, path: impl AsRef<Path>) -> bool {
        self.metadata(path.as_ref()).is_ok_and(|found| found.kind == Kind::File)
    }

    /// Whether it is a file that may be executed.
    pub fn may_run(&self, path: &Path) -> bool {
        self.is_file(path)
            && match self {
                Self::Archive(archive) => {
                    self.canonicalize(path).is_ok_and(|real| archive.may_run(&real))
                }
                _ => self.metadata(path).is_ok_and(|found| found.permissions & 0o111 != 0),
            }
    }

    /// Whether it is a folder that may be made the working one.
    pub fn may_enter(&self, path: &Path) -> bool {
        // A name is looked up only in a folder that may be entered, whether or not it exists.
        let inside = self.canonicalize(path).and_then(|real| self.entry(&real.join("any")));
        self.is_dir(path) && !inside.is_err_and(|it| it.kind() == io::ErrorKind::PermissionDenied)
    }

    pub fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        match self {
            Self::Live => fs::canonicalize(path),
            _ => confine::resolve(path, |step| self.link_target(step)),
        }
    }

    /// What `path` points at, if it is a symbolic link.
    pub fn read_link(&self, path: &Path) -> Option<PathBuf> {
        if let Self::Live = self {
            return fs::read_link(path).ok();
        }
        let folder = self.canonicalize(path.parent()?).ok()?;
        self.link_target(&folder.join(path.file_name()?)).ok()?
    }

    /// A folder's entries, in the order in which the file system gives them.
    pub fn read_dir(&self, path: &Path) -> io::Result<Vec<Entry>> {
        let on_disk = match self {
            Self::Live => path.to_owned(),
            Self::Folder(root) => paths::under(root, &self.canonicalize(path)?),
            Self::Archive(archive) => return archive.list(&self.canonicalize(path)?),
            Self::Changed(base, overlay) => {
                let real = self.canonicalize(path)?;
                return overlay.list(&real, || base.read_dir(&real));
            }
        };
        fs::read_dir(on_disk)?
            .map(|entry| {
                let entry = entry?;
                Ok(Entry { name: entry.file_name(), kind: entry.file_type()?.into() })
            })
            .collect()
    }

    /// The sorted paths in a folder; none if it cannot be read.
    pub fn children(&self, folder: impl AsRef<Path>) -> Vec<PathBuf> {
        let folder = folder.as_ref();
        let entries = self.read_dir(folder).unwrap_or_default();
        let mut children: Vec<_> = entries.iter().map(|entry| folder.join(&entry.name)).collect();
        children.sort_unstable();
        children
    }

    /// Expands a pattern under `base`, which is taken literally. Dangling links count as matches.
    /// `**` stands for any number of folders, and follows no link.
    pub fn glob(&self, base: impl AsRef<Path>, pattern: &str) -> Vec<PathBuf> {
        let mut matches = vec![base.as_ref().to_owned()];
        for part in pattern.split('/').filter(|part| !part.is_empty()) {
            if part == "**" {
                let mut next = 0;
                while let Some(folder) = matches.get(next).filter(|_| next < GLOB_LIMIT).cloned() {
                    let inner = self.read_dir(&folder).unwrap_or_default().into_iter();
                    let inner = inner.filter(|entry| entry.kind == Kind::Directory);
                    matches.extend(inner.map(|entry| folder.join(entry.name)));
                    next += 1;
                }
                matches.sort_unstable();
            } else if part.contains(['*', '?', '[']) {
                let Ok(wildcard) = glob::Pattern::new(part) else { return Vec::new() };
                let children = matches.iter().flat_map(|folder| self.children(folder));
                let matching = children.filter(|path| wildcard.matches(&paths::file_name(path)));
                matches = matching.take(GLOB_LIMIT).collect();
            } else {
                matches.iter_mut().for_each(|path| path.push(part));
                matches.retain(|path| self.exists(path) || self.read_link(path).is_some());
            }
        }
        matches
    }

    /// Opens a regular file. Anything else is refused unopened: a FIFO would block.
    pub fn open(&self, path: &Path) -> io::Result<Blob> {
        let blob = match self {
            Self::Live => Blob::open(path),
            Self::Folder(root) => Blob::open(&paths::under(root, &self.canonicalize(path)?)),
            Self::Archive(archive) => archive.open(&self.canonicalize(path)?),
            Self::Changed(base, overlay) => {
                let real = self.canonicalize(path)?;
                return overlay.open(&real, || base.open(&real));
            }
        };
        blob.inspect(|_| tracing::debug!(?path, "read"))
    }

    /// `/dev/kmsg`, or a copy of what it gave. The device never blocks, and no other is opened.
    pub fn open_kernel_log(&self) -> io::Result<fs::File> {
        const DEVICE: (u32, u32) = (1, 11);
        let path = self.canonicalize("/dev/kmsg".as_ref())?;
        let found = self.metadata(&path)?;
        let is_log = found.kind == Kind::File || found.device == DEVICE;
        let on_disk = match self {
            Self::Live if is_log => path,
            Self::Folder(root) if is_log => paths::under(root, &path),
            _ => return Err(io::Error::other("not the kernel's log")),
        };
        fs::OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(on_disk)
    }

    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let blob = self.open(path.as_ref())?;
        if blob.len() > WHOLE_FILE_LIMIT {
            let reason = format!("larger than the limit of {} MiB", WHOLE_FILE_LIMIT >> 20);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, reason));
        }
        blob.prefix(WHOLE_FILE_LIMIT)
    }

    pub fn read_text(&self, path: impl AsRef<Path>) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.read(path)?).into_owned())
    }

    /// The trimmed text of a one-value file, such as those in `/sys`.
    pub fn read_value(&self, path: impl AsRef<Path>) -> Option<String> {
        self.read_text(path).ok().map(|text| text.trim().to_owned())
    }

    /// Describes a path that has no link among its folders, without following a link at its end.
    fn entry(&self, path: &Path) -> io::Result<Metadata> {
        match self {
            Self::Live => fs::symlink_metadata(path).map(Metadata::from),
            Self::Folder(root) => fs::symlink_metadata(paths::under(root, path)).map(Into::into),
            Self::Archive(archive) => archive.metadata(path),
            Self::Changed(base, overlay) => overlay.metadata(path, || base.entry(path)),
        }
    }

    fn link_target(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        let on_disk = match self {
            Self::Live => path.to_owned(),
            Self::Folder(root) => paths::under(root, path),
            Self::Archive(archive) => return archive.link_target(path),
            Self::Changed(base, overlay) => {
                return overlay.link_target(path, || base.link_target(path));
            }
        };
        match fs::read_link(on_disk) {
            Err(not_a_link) if not_a_link.kind() == io::ErrorKind::InvalidInput => Ok(None),
            target => target.map(Some),
        }
    }
}
