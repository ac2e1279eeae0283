//! A file on a server, of which only the parts that are read are fetched.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use ureq::http::header::RANGE;

use super::client::Client;
use super::retry::retry;
use crate::error::Result;
use crate::safe_url::SafeUrl;
use crate::source::blob::position_after;

/// A request asks for this much, or for twice the one that it continues.
const LEAST_PART: u64 = 64 << 10;
const MAX_PART: u64 = 512 << 10;

#[derive(Debug)]
pub struct RemoteFile<'a> {
    client: &'a Client,
    url: &'a SafeUrl,
    len: u64,
    position: u64,
    parts: Vec<Part>,
    /// Once this many bytes have been fetched, a read that needs more fails.
    allowance: u64,
}

#[derive(Debug)]
struct Part {
    start: u64,
    bytes: Vec<u8>,
}

impl Client {
    /// Fetches the file's end, where an archive has its directory. `None` if the server sends only
    /// whole files. `size` is the file's, if the index states it.
    pub fn open<'a>(
        &'a self,
        url: &'a SafeUrl,
        size: Option<u64>,
        allowance: u64,
    ) -> Result<Option<RemoteFile<'a>>> {
        // `bytes=-N` would need no length, but GitHub answers 501 to it, and Nexus 404.
        let len = match size {
            Some(size) => Some(size),
            None => self.part(url, 0..1)?.map(|(_, len)| len),
        };
        let Some(len) = len.filter(|len| *len > 0) else { return Ok(None) };
        Ok(self.part(url, len.saturating_sub(LEAST_PART)..len)?.map(|(end, len)| RemoteFile {
            client: self,
            url,
            len,
            position: 0,
            parts: vec![end],
            allowance,
        }))
    }

    /// With the length of the whole file.
    fn part(&self, url: &SafeUrl, range: Range<u64>) -> Result<Option<(Part, u64)>> {
        let range = format!("bytes={}-{}", range.start, range.end - 1);
        retry(url, || {
            let response = self.accept(url, self.get(url, Some((RANGE, &range)))?)?;
            let Some((start, Some(len))) = response.range() else { return Ok(None) };
            let mut bytes = Vec::new();
            // Asking for one byte more reaches the end of the body, which frees the connection.
            response.take(MAX_PART + 1).read_to_end(&mut bytes)?;
            tracing::debug!(%url, bytes = bytes.len(), "range");
            Ok(Some((Part { start, bytes }, len)))
        })
    }
}

impl RemoteFile<'_> {
    fn fetch_more(&mut self) -> io::Result<()> {
        let spent: u64 = self.parts.iter().map(Part::len).sum();
        let continued = self.parts.iter().find(|part| part.rest_from(self.position).is_some());
        let wanted =
            continued.map_or(LEAST_PART, |part| (2 * part.len()).clamp(LEAST_PART, MAX_PART));
        let wanted = wanted.min(self.allowance.saturating_sub(spent));
        if wanted == 0 {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let end = self.position.saturating_add(wanted).min(self.len);
        match self.client.part(self.url, self.position..end).map_err(io::Error::other)? {
            Some((part, _)) if part.start == self.position && part.len() > 0 => {
                self.parts.push(part)
            }
            _ => return Err(io::ErrorKind::Unsupported.into()),
        }
        Ok(())
    }
}

impl Part {
    fn len(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// Empty for the position just after it.
    fn rest_from(&self, position: u64) -> Option<&[u8]> {
        self.bytes.get(usize::try_from(position.checked_sub(self.start)?).ok()?..)
    }
}

impl Read for RemoteFile<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.position < self.len {
            let mut held = self.parts.iter().filter_map(|part| part.rest_from(self.position));
            if let Some(mut rest) = held.find(|rest| !rest.is_empty()) {
                let count = rest.read(buffer)?;
                self.position = self.position.saturating_add(count as u64);
                return Ok(count);
            }
            self.fetch_more()?;
        }
        Ok(0)
    }
}

impl Seek for RemoteFile<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = position_after(to, self.position, self.len)?;
        Ok(self.position)
    }
}
