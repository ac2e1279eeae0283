//! Downloads one file, and resumes after a broken connection.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use ureq::http::StatusCode;
use ureq::http::header::{CONTENT_LENGTH, RANGE};

use super::client::Client;
use super::response::Response;
use super::retry::{RetryError, retry};
use crate::error::{AtPath, Result};
use crate::safe_url::SafeUrl;
use crate::source::{Blob, Progress, wheel};

/// The limit for a file of unknown size. The largest real wheels have about 4 GiB.
const MAX_SIZE: u64 = 16 << 30;

struct Download<'a> {
    file: &'a File,
    received: u64,
    /// The highest offset that any attempt has reached.
    furthest: u64,
    size: Option<u64>,
    progress: &'a Progress,
}

impl Client {
    /// Downloads `url` into an unnamed temporary file, which cannot be left behind.
    pub fn download(&self, url: &SafeUrl, size: Option<u64>, progress: &Progress) -> Result<Blob> {
        let file = wheel::temp_file().at(std::env::temp_dir())?;
        let mut download = Download { file: &file, received: 0, furthest: 0, size, progress };
        retry(url, || {
            let Download { received, furthest, .. } = download;
            tracing::debug!(%url, from = received, "download");
            let rest = format!("bytes={received}-");
            let response = self.get(url, (received > 0).then_some((RANGE, &rest)))?;
            download.receive(self.accept(url, response)?).map_err(|failure| match failure {
                RetryError::Transient(why) if download.furthest > furthest => {
                    RetryError::Progressed(why)
                }
                failure => failure,
            })
        })?;
        file.set_len(download.received)
            .and_then(|()| Blob::from_file(file))
            .at(std::env::temp_dir())
    }
}

impl Download<'_> {
    fn receive(&mut self, mut response: Response) -> Result<(), RetryError> {
        if response.range().is_none_or(|(start, _)| start != self.received) {
            // A server that ignores ranges sends the whole file again.
            self.received = 0;
            if response.status == StatusCode::PARTIAL_CONTENT {
                return Err(RetryError::Transient("the server sent the wrong byte range".into()));
            }
        }
        let announced = response.header(CONTENT_LENGTH).and_then(|it| it.parse::<u64>().ok());
        let end = announced.map(|length| length.saturating_add(self.received)).or(self.size);
        let limit = self.size.unwrap_or(MAX_SIZE);
        let mut buffer = vec![0; 256 << 10];
        loop {
            if self.received.max(end.unwrap_or(0)) > limit {
                return Err(RetryError::Permanent(format!(
                    "the file is larger than {limit} bytes"
                )));
            }
            let count = response.read(&mut buffer)?;
            if count == 0 && end.is_some_and(|end| self.received < end) {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            } else if count == 0 {
                return Ok(());
            }
            let not_stored = |why| {
                let folder = std::env::temp_dir();
                RetryError::Permanent(format!("cannot write to {}: {why}", folder.display()))
            };
            self.file.write_all_at(&buffer[..count], self.received).map_err(not_stored)?;
            self.received += count as u64;
            self.progress.advance(self.received.saturating_sub(self.furthest));
            self.furthest = self.furthest.max(self.received);
        }
    }
}
