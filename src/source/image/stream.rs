//! Reader adapters between a layer's stored bytes and the tar parser.

use std::cell::Cell;
use std::io::ErrorKind::{ConnectionAborted, FileTooLarge, InvalidData};
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::sync::mpsc::{self, Receiver};
use std::thread::Scope;

use crate::source::Progress;

const CHUNK_SIZE: usize = 256 << 10;
const CHUNKS_AHEAD: usize = 8;

#[derive(Debug, Clone, Copy)]
pub(super) enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    /// Detects the compression from the magic bytes, since `docker save` records no media types.
    pub(super) fn detect(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    pub(super) fn decoder<'a>(
        self,
        stored: impl Read + Send + 'a,
    ) -> io::Result<Box<dyn Read + Send + 'a>> {
        let stored = BufReader::with_capacity(CHUNK_SIZE, stored);
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(stored)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(stored)?;
                // Accept `zstd --long=31`. Memory is used only as the stream fills the window.
                decoder.window_log_max(31)?;
                Box::new(decoder)
            }
        })
    }
}

/// A reader that decompresses on its own thread while the caller processes earlier chunks.
pub(super) struct Decompressor {
    chunks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
}

impl Decompressor {
    pub(super) fn spawn<'scope>(
        scope: &'scope Scope<'scope, '_>,
        mut decoder: impl Read + Send + 'scope,
    ) -> Self {
        let (sender, chunks) = mpsc::sync_channel(CHUNKS_AHEAD);
        scope.spawn(move || {
            loop {
                let mut chunk = vec![0; CHUNK_SIZE];
                let outcome = decoder.read(&mut chunk);
                let is_last = !matches!(outcome, Ok(1..));
                chunk.truncate(*outcome.as_ref().unwrap_or(&0));
                if sender.send(outcome.map(|_| chunk)).is_err() || is_last {
                    break;
                }
            }
        });
        Self { chunks, current: Cursor::default() }
    }
}

impl Read for Decompressor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64
            && let Ok(chunk) = self.chunks.recv()
        {
            let damaged = |cause: io::Error| match cause.kind() {
                // Digest and download errors already have their own messages.
                InvalidData | ConnectionAborted => cause,
                _ => io::Error::new(InvalidData, format!("damaged or cut short ({cause})")),
            };
            self.current = Cursor::new(chunk.map_err(damaged)?);
        }
        self.current.read(buffer)
    }
}

pub(super) struct ProgressReader<'a, R> {
    pub inner: R,
    pub progress: &'a Progress,
}

impl<R: Read> Read for ProgressReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|&count| self.progress.advance(count as u64))
    }
}

/// Limits how much the tar parser may read in one step. The parser holds a long name in memory,
/// whatever length the name claims to have.
#[derive(Debug, Default)]
pub(super) struct ReadLimit {
    allowed: Cell<u64>,
    read: Cell<u64>,
    ended: Cell<bool>,
}

pub(super) struct LimitedReader<'a, R> {
    inner: R,
    limit: &'a ReadLimit,
}

impl ReadLimit {
    pub(super) fn wrap<R>(&self, inner: R) -> LimitedReader<'_, R> {
        LimitedReader { inner, limit: self }
    }

    /// Starts a step that may read at most `bytes` bytes.
    pub(super) fn allow(&self, bytes: u64) {
        self.allowed.set(bytes);
        self.read.set(0);
    }

    /// Returns whether the stream ended before this step read anything.
    pub(super) fn ended_before_step(&self) -> bool {
        self.ended.get() && self.read.get() == 0
    }
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let ReadLimit { allowed, read, ended } = self.limit;
        let count = self.inner.read(buffer)?;
        read.set(read.get() + count as u64);
        ended.set(count == 0 && !buffer.is_empty());
        if read.get() > allowed.get() {
            let reason = format!("a tar header is past the limit of {} KiB", allowed.get() >> 10);
            return Err(io::Error::new(FileTooLarge, reason));
        }
        Ok(count)
    }
}

impl<R: Seek> Seek for LimitedReader<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.inner.seek(to)
    }
}
