//! The content digests that identify an image's manifests, configs and layers.

use std::fmt;
use std::io::{self, Read};

use itertools::Itertools;
use ring::digest::{Context, SHA256, SHA512};

/// A validated digest, such as `sha256:0a1b…`. It is safe to use in a file name or a URL.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Digest(String);

/// A reader that fails at the end of the stream if the bytes do not match the expected digest.
pub(super) struct VerifyingReader<R> {
    inner: R,
    check: Option<(Digest, Context)>,
}

impl Digest {
    pub fn parse(text: &str) -> Result<Self, String> {
        let is_hex = |hex: &str| hex.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        match text.split_once(':').map(|(algorithm, hex)| (algorithm, hex.len(), is_hex(hex))) {
            Some(("sha256", 64, true) | ("sha512", 128, true)) => Ok(Self(text.to_owned())),
            _ => Err(format!("`{text:.140}` is not a SHA-256 or SHA-512 digest")),
        }
    }

    pub fn verify(&self, stream: impl Read) -> io::Result<()> {
        let mut stream =
            io::BufReader::with_capacity(1 << 20, VerifyingReader::new(stream, Some(self)));
        io::copy(&mut stream, &mut io::sink()).map(drop)
    }

    fn hasher(&self) -> Context {
        Context::new(if self.0.starts_with("sha512") { &SHA512 } else { &SHA256 })
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<R> VerifyingReader<R> {
    pub fn new(inner: R, digest: Option<&Digest>) -> Self {
        Self { inner, check: digest.map(|digest| (digest.clone(), digest.hasher())) }
    }
}

impl<R: Read> Read for VerifyingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.check.iter_mut().for_each(|(_, hasher)| hasher.update(&buffer[..count]));
        if let Some((digest, hasher)) = self.check.take_if(|_| count == 0 && !buffer.is_empty())
            && let actual = format!("{:02x}", hasher.finish().as_ref().iter().format(""))
            && !digest.0.ends_with(&actual)
        {
            let reason = format!("it is damaged: its bytes do not have the digest {digest}");
            return Err(io::Error::new(io::ErrorKind::InvalidData, reason));
        }
        Ok(count)
    }
}
