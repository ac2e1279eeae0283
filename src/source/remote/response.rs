//! An HTTP response, and whether its status allows a retry.

use std::io::{self, Read};
use std::time::{Duration, SystemTime};

use ureq::http::header::{CONTENT_RANGE, RETRY_AFTER};
use ureq::http::{self, HeaderMap, HeaderName, StatusCode};
use ureq::{Body, BodyReader};

use super::retry::RetryError;
use crate::safe_url::SafeUrl;

/// Error pages are shorter than this.
const MAX_DRAINED_BYTES: u64 = 64 << 10;

pub(super) struct Response {
    /// The URL that responded, after any redirects.
    pub url: SafeUrl,
    pub status: StatusCode,
    headers: HeaderMap,
    body: BodyReader<'static>,
}

impl Response {
    pub fn new(url: SafeUrl, response: http::Response<Body>) -> Self {
        let (head, body) = response.into_parts();
        Self { url, status: head.status, headers: head.headers, body: body.into_reader() }
    }

    pub fn header(&self, name: HeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Parses `Content-Range` into the start offset and, if given, the length of the whole file.
    pub fn range(&self) -> Option<(u64, Option<u64>)> {
        let (start, rest) = self.header(CONTENT_RANGE)?.strip_prefix("bytes ")?.split_once('-')?;
        Some((start.parse().ok()?, rest.split_once('/')?.1.parse().ok()))
    }

    /// Reads a short body, such as an error page, ignoring errors. Reading a body to its end frees
    /// the connection for the next request.
    pub fn drain_body(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let _ = self.take(MAX_DRAINED_BYTES).read_to_end(&mut bytes);
        bytes
    }

    /// Classifies the status as transient or permanent, with `reason` as the message.
    pub fn failure(&self, reason: String) -> RetryError {
        match (self.status.as_u16(), self.retry_after()) {
            (429 | 503, Some(delay)) => RetryError::RetryAfter(delay, reason),
            (408 | 429 | 500.., _) => RetryError::Transient(reason),
            _ => RetryError::Permanent(reason),
        }
    }

    /// Parses `Retry-After`, which holds either a number of seconds or a date.
    fn retry_after(&self) -> Option<Duration> {
        let value = self.header(RETRY_AFTER)?.trim();
        let until =
            || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
        value.parse().ok().or_else(|| Some(until()?.as_secs() + 1)).map(Duration::from_secs)
    }
}

impl Read for Response {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body.read(buffer)
    }
}
