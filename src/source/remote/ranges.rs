//! Reads parts of a remote file on demand, with HTTP range requests.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use ureq::http::header::RANGE;

use super::client::Client;
use super::retry::retry;
use crate::error::Result;
use crate::safe_url::SafeUrl;
use crate::source::blob::position_after;

/// The size of a request. A request that continues an earlier part asks for twice that part's size.
const MIN_PART: u64 = 64 << 10;
const MAX_PART: u64 = 512 << 10;

#[derive(Debug)]
pub struct RemoteFile<'a> {
    client: &'a Client,
    url: &'a SafeUrl,
    len: u64,
    position: u64,
    parts: Vec<Part>,
    /// The limit on the bytes fetched in total. A read that needs more fails.
    max_bytes: u64,
}

#[derive(Debug)]
struct Part {
    start: u64,
    bytes: Vec<u8>,
}

impl Client {
    /// Opens a remote file by fetching its end, where a zip has its directory. `size` is the file's
    /// size, if the index gives it. Returns `None` if the server does not support ranges.
    pub fn open<'a>(
        &'a self,
        url: &'a SafeUrl,
        size: Option<u64>,
        max_bytes: u64,
    ) -> Result<Option<RemoteFile<'a>>> {
        // `bytes=-N` would need no length, but GitHub answers 501 to it, and Nexus 404.
        let len = match size {
            Some(size) => Some(size),
            None => self.part(url, 0..1)?.map(|(_, len)| len),
        };
        let Some(len) = len.filter(|len| *len > 0) else { return Ok(None) };
        let Some((tail, len)) = self.part(url, len.saturating_sub(MIN_PART)..len)? else {
            return Ok(None);
        };
        Ok(Some(RemoteFile { client: self, url, len, position: 0, parts: vec![tail], max_bytes }))
    }

    /// Fetches a range, and returns it with the length of the whole file.
    fn part(&self, url: &SafeUrl, range: Range<u64>) -> Result<Option<(Part, u64)>> {
        let range = format!("bytes={}-{}", range.start, range.end - 1);
        retry(url, || {
            let response = self.accept(url, self.get(url, Some((RANGE, &range)))?)?;
            let Some((start, Some(len))) = response.range() else { return Ok(None) };
            let mut bytes = Vec::new();
            // Reading one extra byte reaches the end of the body, which frees the connection.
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
        let wanted = continued.map_or(MIN_PART, |part| (2 * part.len()).clamp(MIN_PART, MAX_PART));
        let wanted = wanted.min(self.max_bytes.saturating_sub(spent));
        if wanted == 0 {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let end = self.position.saturating_add(wanted).min(self.len);
        let fetched = self.client.part(self.url, self.position..end).map_err(io::Error::other)?;
        let fetched = fetched.filter(|(part, _)| part.start == self.position && part.len() > 0);
        self.parts.push(fetched.ok_or(io::ErrorKind::Unsupported)?.0);
        Ok(())
    }
}

impl Part {
    fn len(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// Returns the bytes from `position` on, which are empty if the part ends exactly there.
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
