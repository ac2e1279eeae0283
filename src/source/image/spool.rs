//! Where the files of a compressed layer are kept. The spool file has no name, so that it cannot
//! be left behind, and holds only what a check may read.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use crate::source::archive::Node;
use crate::source::{Blob, WHOLE_FILE_LIMIT, paths};

const BUFFER_SIZE: usize = 1 << 20;

/// Kinds of file that are many or large, and that neither the loader nor a check opens.
const NEVER_READ: [&str; 28] = [
    "a",
    "c",
    "cpp",
    "cu",
    "cubin",
    "cuh",
    "deb",
    "gguf",
    "go",
    "gz",
    "h",
    "hpp",
    "html",
    "inl",
    "jar",
    "jpg",
    "js",
    "mo",
    "npy",
    "o",
    "onnx",
    "pdf",
    "png",
    "pt",
    "pyc",
    "pyi",
    "safetensors",
    "whl",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Keep {
    /// For the archive that holds the layers.
    Everything,
    Inspectable,
}

#[derive(Debug)]
pub(super) struct Spool {
    file: Arc<File>,
    len: u64,
    keep: Keep,
    buffer: Vec<u8>,
}

impl Spool {
    pub(super) fn new(keep: Keep) -> io::Result<Self> {
        let file = Arc::new(tempfile::tempfile().map_err(no_room)?);
        Ok(Self { file, len: 0, keep, buffer: Vec::with_capacity(BUFFER_SIZE) })
    }

    /// Reads all `len` bytes of a file, and stores them if they may be wanted.
    pub(super) fn add(&mut self, path: &Path, len: u64, mut file: impl Read) -> io::Result<Node> {
        let start = self.len;
        let mut left = len - self.fill(&mut file, len)?;
        let is_kept = self.keep == Keep::Everything || is_inspectable(path, len, &self.buffer);
        while !self.buffer.is_empty() {
            if is_kept {
                (&*self.file).write_all(&self.buffer).map_err(no_room)?;
                self.len += self.buffer.len() as u64;
            }
            left -= self.fill(&mut file, left)?;
        }
        Ok(if is_kept {
            Node::File(Blob::part_of(&self.file, start, len))
        } else {
            Node::Unread(len)
        })
    }

    fn fill(&mut self, file: &mut impl Read, left: u64) -> io::Result<u64> {
        let wanted = left.min(BUFFER_SIZE as u64);
        self.buffer.clear();
        if file.take(wanted).read_to_end(&mut self.buffer)? as u64 != wanted {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file is cut short"));
        }
        Ok(wanted)
    }
}

fn is_inspectable(path: &Path, len: u64, start: &[u8]) -> bool {
    let name = path.file_name().unwrap_or_default();
    // Python's own version is read from that header.
    if len == 0 || name == "patchlevel.h" || paths::is_shared_object(name.as_bytes()) {
        return true;
    }
    let is_never_read =
        path.extension().is_some_and(|it| NEVER_READ.iter().any(|kind| it == *kind));
    !is_never_read && (len <= WHOLE_FILE_LIMIT || start.starts_with(b"\x7fELF"))
}

/// Tells a failure of the temporary folder apart from a fault in the image.
pub(super) fn no_room(cause: io::Error) -> io::Error {
    let message = format!(
        "cannot write a temporary file in {} ({cause}); \
         set TMPDIR to a folder with room for the unpacked image",
        std::env::temp_dir().display()
    );
    io::Error::new(cause.kind(), message)
}
