//! Reads a file's bytes by offset. Files are never memory-mapped: a mapped file that is truncated
//! raises SIGBUS, and a page fault reads far more from a cold disk than was asked for.

use std::fmt::Debug;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{Advice, Mode, OFlags};

/// The storage behind a [`Blob`].
pub(super) trait ReadAt: Debug + Send + Sync {
    /// Reads like `pread`: it may return fewer bytes than requested, and returns 0 at the end.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    fn expect_scattered_reads(&self) {}

    /// Returns the hash of the original file, if only parts of that file were kept.
    fn sha256(&self) -> Option<[u8; 32]> {
        None
    }
}

impl ReadAt for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, offset)
    }

    fn expect_scattered_reads(&self) {
        // This is only a hint, so a failure is harmless.
        let _ = rustix::fs::fadvise(self, 0, None, Advice::Random);
    }
}

impl ReadAt for Vec<u8> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.get(offset as usize..).unwrap_or_default().read(buffer)
    }
}

impl ReadAt for Blob {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let left = if self.ignores_len { u64::MAX } else { self.len.saturating_sub(offset) };
        let wanted = (buffer.len() as u64).min(left) as usize;
        self.store.read_at(&mut buffer[..wanted], self.start.saturating_add(offset))
    }
}

/// A file, or a range of one, that threads can share. Cloning is cheap.
#[derive(Debug, Clone)]
pub struct Blob {
    store: Arc<dyn ReadAt>,
    start: u64,
    len: u64,
    /// Whether reads may go past `len`, because files in `/proc` report a size of 0.
    ignores_len: bool,
}

impl Blob {
    pub fn open(path: &Path) -> io::Result<Self> {
        let metadata = fs::metadata(path)?;
        if metadata.is_dir() {
            return Err(io::Error::new(io::ErrorKind::IsADirectory, "a folder, not a file"));
        }
        if !metadata.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        }
        // `NONBLOCK` avoids a hang if a FIFO has replaced the file since the check above.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        Ok(Self { store: Arc::new(file), start: 0, len: metadata.len(), ignores_len: true })
    }

    pub fn from_file(file: File) -> io::Result<Self> {
        let len = file.metadata()?.len();
        Ok(Self::part_of(&Arc::new(file), 0, len))
    }

    pub(super) fn part_of(store: &Arc<impl ReadAt + 'static>, start: u64, len: u64) -> Self {
        Self { store: Arc::clone(store) as _, start, len, ignores_len: false }
    }

    pub fn slice(&self, offset: u64, len: u64) -> io::Result<Self> {
        self.check_range(offset, len)?;
        Ok(Self {
            store: Arc::clone(&self.store),
            start: self.start + offset,
            len,
            ignores_len: false,
        })
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self::part_of(&Arc::new(bytes.to_vec()), 0, bytes.len() as u64)
    }

    pub fn known_sha256(&self) -> Option<[u8; 32]> {
        self.store.sha256()
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Turns read-ahead off, for a caller that reads a few scattered pieces of a large file.
    pub fn expect_scattered_reads(&self) {
        self.store.expect_scattered_reads();
    }

    /// Reads exactly `len` bytes. The range is checked first, so a bad length allocates nothing.
    pub fn read(&self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        self.check_range(offset, len)?;
        let mut bytes = vec![0; len as usize];
        Reader { blob: self.clone(), position: offset }.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn read_all(&self) -> io::Result<Vec<u8>> {
        self.read(0, self.len)
    }

    /// Reads `len` bytes, or fewer at the end of the file.
    pub fn read_up_to(&self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        self.read(offset, len.min(self.len.saturating_sub(offset)))
    }

    /// Reads at most the first `limit` bytes, whatever size the file reports.
    pub fn prefix(&self, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.len.min(limit) as usize);
        self.reader().take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn reader(&self) -> Reader {
        Reader { blob: self.clone(), position: 0 }
    }

    fn check_range(&self, offset: u64, len: u64) -> io::Result<()> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => Ok(()),
            _ => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file is cut short")),
        }
    }
}

/// A cursor over a blob. Each has its own position, so threads can share one file.
#[derive(Debug, Clone)]
pub struct Reader {
    blob: Blob,
    position: u64,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.blob.read_at(buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = position_after(to, self.position, self.blob.len)?;
        Ok(self.position)
    }
}

/// Returns the position after seeking from `position` in a file of `len` bytes.
pub(super) fn position_after(seek: SeekFrom, position: u64, len: u64) -> io::Result<u64> {
    let after = match seek {
        SeekFrom::Start(position) => Some(position),
        SeekFrom::End(delta) => len.checked_add_signed(delta),
        SeekFrom::Current(delta) => position.checked_add_signed(delta),
    };
    after.ok_or(io::ErrorKind::InvalidInput.into())
}
