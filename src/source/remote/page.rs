//! Fetches a document that is small enough to be held in memory.

use std::io::Read;

use ureq::http::header::ACCEPT;

use super::client::Client;
use super::retry::{Failure, retry};
use crate::error::Result;
use crate::safe_url::SafeUrl;

/// The longest real index pages have about 20 MiB.
const SIZE_LIMIT: u64 = 64 << 20;

/// It has no `Debug`, since its links may be signed.
pub struct Page {
    /// After any redirects, and so where its relative links start.
    pub url: SafeUrl,
    pub text: String,
}

impl Client {
    /// `None` if the server answers with a status in `absent`, by which it says that it has no such
    /// page. `kinds` is the request's `Accept` header.
    pub fn page(&self, url: &SafeUrl, kinds: &str, absent: &[u16]) -> Result<Option<Page>> {
        retry(url, || {
            let mut response = self.get(url, Some((ACCEPT, kinds)))?;
            if absent.contains(&response.status.as_u16()) {
                response.short_body();
                return Ok(None);
            }
            let (found_at, mut bytes) = (response.url.redacted(), Vec::new());
            self.accept(url, response)?.take(SIZE_LIMIT).read_to_end(&mut bytes)?;
            if bytes.len() as u64 == SIZE_LIMIT {
                let limit = SIZE_LIMIT >> 20;
                return Err(Failure::Permanent(format!("it passes the limit of {limit} MiB")));
            }
            Ok(Some(Page { url: found_at, text: String::from_utf8_lossy(&bytes).into_owned() }))
        })
    }
}
