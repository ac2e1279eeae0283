//! Limits on an image's unpacked size, shared by the threads that read its layers.

use std::io;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

/// The largest real images hold a few hundred thousand files. Each takes about 200 bytes of memory.
const MAX_ENTRIES: u64 = 2_000_000;
/// The limit on the total length of all paths and link targets, which are held in memory.
const MAX_PATH_BYTES: usize = 256 << 20;
/// Real images reach about 100 GiB when they include model weights.
const MAX_SIZE: u64 = 1 << 40;
/// Real layers compress by a factor of 20 at most. A decompression bomb reaches 1,000.
const MAX_RATIO: u64 = 200;
/// Below this size any ratio is accepted: a log file may be a gigabyte of zeros.
const RATIO_EXEMPT_SIZE: u64 = 4 << 30;

#[derive(Debug, Default)]
pub(super) struct Budget {
    pub size_limit: u64,
    size: AtomicU64,
    entries: AtomicU64,
    path_len: AtomicUsize,
}

impl Budget {
    pub(super) fn for_stored_size(stored: u64) -> Self {
        let size_limit = stored.saturating_mul(MAX_RATIO).clamp(RATIO_EXEMPT_SIZE, MAX_SIZE);
        Self { size_limit, ..Self::default() }
    }

    /// Counts an entry by its declared size, so that a bomb is rejected before it is inflated.
    pub(super) fn spend(&self, size: u64, path_len: usize) -> io::Result<()> {
        let size = size.min(MAX_SIZE + 1);
        let reason = if self.size.fetch_add(size, Ordering::Relaxed) + size > self.size_limit {
            let gib = self.size_limit >> 30;
            format!("it unpacks to more than {gib} GiB, the limit for an image of its size")
        } else if self.entries.fetch_add(1, Ordering::Relaxed) >= MAX_ENTRIES {
            format!("it holds more than the limit of {} million files", MAX_ENTRIES / 1_000_000)
        } else if self.path_len.fetch_add(path_len, Ordering::Relaxed) + path_len > MAX_PATH_BYTES {
            format!("its paths are longer than the limit of {} MiB in all", MAX_PATH_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(io::Error::new(io::ErrorKind::FileTooLarge, reason))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_total_path_length() {
        let budget = Budget::for_stored_size(0);
        let accepted = std::iter::repeat_with(|| budget.spend(0, 4096)).take_while(Result::is_ok);
        assert_eq!(accepted.count(), MAX_PATH_BYTES / 4096);
    }
}
