//! Fetches one file, and goes on where a connection broke off.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use ureq::http::StatusCode;
use ureq::http::header::{CONTENT_LENGTH, RANGE};

use super::client::Client;
use super::response::Response;
use super::retry::{Failure, retry};
use crate::error::{AtPath, Result};
use crate::safe_url::SafeUrl;
use crate::source::{Blob, Progress, wheel};

/// For a file of no stated size. The largest real wheels have about 4 GiB.
const SIZE_LIMIT: u64 = 16 << 30;

struct Download<'a> {
    file: &'a File,
    received: u64,
    /// The most that any attempt has received.
    furthest: u64,
    size: Option<u64>,
    progress: &'a Progress,
}

impl Client {
    /// Into a file that has no name, and so cannot be left behind.
    pub fn download(&self, url: &SafeUrl, size: Option<u64>, progress: &Progress) -> Result<Blob> {
        let file = wheel::spool().at(std::env::temp_dir())?;
        let mut download = Download { file: &file, received: 0, furthest: 0, size, progress };
        retry(url, || {
            let Download { received, furthest, .. } = download;
            tracing::debug!(%url, from = received, "download");
            let rest = format!("bytes={received}-");
            let response = self.get(url, (received > 0).then_some((RANGE, &rest)))?;
            download.take(self.accept(url, response)?).map_err(|failure| match failure {
                Failure::Transient(why) if download.furthest > furthest => Failure::Progressed(why),
                failure => failure,
            })
        })?;
        file.set_len(download.received).and_then(|()| Blob::of_file(file)).at(std::env::temp_dir())
    }
}

impl Download<'_> {
    fn take(&mut self, mut response: Response) -> Result<(), Failure> {
        if response.range().is_none_or(|(start, _)| start != self.received) {
            // A server that ignores ranges sends the whole file again.
            self.received = 0;
            if response.status == StatusCode::PARTIAL_CONTENT {
                return Err(Failure::Transient(
                    "the server sends another part than was asked for".into(),
                ));
            }
        }
        let announced =
            response.header(CONTENT_LENGTH).and_then(|length| length.parse::<u64>().ok());
        let end = announced.map(|length| length.saturating_add(self.received)).or(self.size);
        let limit = self.size.unwrap_or(SIZE_LIMIT);
        let mut buffer = vec![0; 256 << 10];
        loop {
            if self.received.max(end.unwrap_or(0)) > limit {
                return Err(Failure::Permanent(format!(
                    "it is larger than the {limit} bytes that it may have"
                )));
            }
            let count = response.read(&mut buffer)?;
            if count == 0 && end.is_some_and(|end| self.received < end) {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            } else if count == 0 {
                return Ok(());
            }
            let not_stored = |why| {
                Failure::Permanent(format!(
                    "{} cannot hold it: {why}",
                    std::env::temp_dir().display()
                ))
            };
            self.file.write_all_at(&buffer[..count], self.received).map_err(not_stored)?;
            self.received += count as u64;
            self.progress.advance(self.received.saturating_sub(self.furthest));
            self.furthest = self.furthest.max(self.received);
        }
    }
}
