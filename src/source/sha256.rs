//! SHA-256 hashes.

use std::str::FromStr;
use std::{fmt, io};

use itertools::Itertools;
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use super::Blob;

/// A SHA-256 hash, which is displayed and parsed as hexadecimal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sha256(pub [u8; 32]);

impl Sha256 {
    pub fn of_bytes(bytes: impl AsRef<[u8]>) -> Self {
        let mut hasher = Context::new(&SHA256);
        hasher.update(bytes.as_ref());
        Self::finish(hasher)
    }

    pub fn of_file(blob: &Blob) -> io::Result<Self> {
        const CHUNK: u64 = 1 << 20;
        let mut hasher = Context::new(&SHA256);
        for offset in (0..blob.len()).step_by(CHUNK as usize) {
            hasher.update(&blob.read_up_to(offset, CHUNK)?);
        }
        Ok(Self::finish(hasher))
    }

    fn finish(hasher: Context) -> Self {
        Self(hasher.finish().as_ref().try_into().expect("a SHA-256 has 32 bytes"))
    }
}

impl FromStr for Sha256 {
    type Err = &'static str;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        let digits: Option<Vec<_>> = hex.chars().map(|digit| digit.to_digit(16)).collect();
        let bytes = digits.iter().flatten().tuples().map(|(high, low)| (high * 16 + low) as u8);
        let bytes = bytes.collect_array().filter(|_| hex.len() == 64);
        bytes.map(Self).ok_or("a SHA-256 has 64 hexadecimal digits")
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:02x}", self.0.iter().format(""))
    }
}
