//! Fetches a document that is small enough to be held in memory.

use std::io::Read;

use ureq::http::header::ACCEPT;

use super::client::Client;
use super::retry::{RetryError, retry};
use crate::error::Result;
use crate::safe_url::SafeUrl;

/// The largest real index pages have about 20 MiB.
const MAX_SIZE: u64 = 64 << 20;

/// A fetched document. It has no `Debug`, since its links may contain signatures.
pub struct Page {
    /// The URL after any redirects, which is the base for relative links.
    pub url: SafeUrl,
    pub text: String,
}

impl Client {
    /// Fetches a page, with `accept` as the `Accept` header. Returns `None` if the status is in
    /// `absent`, the statuses by which this server reports a missing page.
    pub fn page(&self, url: &SafeUrl, accept: &str, absent: &[u16]) -> Result<Option<Page>> {
        retry(url, || {
            let mut response = self.get(url, Some((ACCEPT, accept)))?;
            if absent.contains(&response.status.as_u16()) {
                response.drain_body();
                return Ok(None);
            }
            let (found_at, mut bytes) = (response.url.redacted(), Vec::new());
            self.accept(url, response)?.take(MAX_SIZE).read_to_end(&mut bytes)?;
            if bytes.len() as u64 == MAX_SIZE {
                let limit = MAX_SIZE >> 20;
                return Err(RetryError::Permanent(format!("the page is larger than {limit} MiB")));
            }
            Ok(Some(Page { url: found_at, text: String::from_utf8_lossy(&bytes).into_owned() }))
        })
    }
}
