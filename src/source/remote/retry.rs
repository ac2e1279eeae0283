//! Retries failed requests with exponential backoff.

use std::io;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::safe_url::SafeUrl;

const MAX_ATTEMPTS: u32 = 4;
const FIRST_DELAY: Duration = Duration::from_millis(250);
/// A longer `Retry-After`, as for a daily quota, is treated as a permanent failure.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

pub(super) enum RetryError {
    /// Another attempt may succeed.
    Transient(String),
    /// The server has said when to try again.
    RetryAfter(Duration, String),
    /// The attempt got further than any earlier attempt, which resets the failure count.
    Progressed(String),
    Permanent(String),
}

/// Retries `attempt` with growing delays. `url` is used only in the error.
pub(super) fn retry<T>(
    url: &SafeUrl,
    mut attempt: impl FnMut() -> Result<T, RetryError>,
) -> Result<T> {
    let mut failures = 0;
    let reason = loop {
        let (reason, min_delay) = match attempt() {
            Ok(value) => return Ok(value),
            Err(RetryError::Permanent(reason)) => break reason,
            Err(RetryError::RetryAfter(delay, reason)) if delay > MAX_RETRY_AFTER => {
                break format!("{reason}; it asks to wait {}", humantime::format_duration(delay));
            }
            Err(RetryError::RetryAfter(delay, reason)) => (reason, delay),
            Err(RetryError::Transient(reason)) => (reason, Duration::ZERO),
            Err(RetryError::Progressed(reason)) => {
                failures = 0;
                (reason, Duration::ZERO)
            }
        };
        failures += 1;
        if failures == MAX_ATTEMPTS {
            break format!("{reason}, in each of {failures} attempts");
        }
        std::thread::sleep(min_delay.max(FIRST_DELAY * (1 << (failures - 1))));
    };
    Err(Error::invalid(url.to_string(), reason))
}

impl From<io::Error> for RetryError {
    fn from(error: io::Error) -> Self {
        // This conversion recovers the ureq error that is wrapped in an error from reading a body.
        ureq::Error::from(error).into()
    }
}

impl From<ureq::Error> for RetryError {
    fn from(error: ureq::Error) -> Self {
        use ureq::Error::{ConnectionFailed, HostNotFound, Io, Protocol, Rustls, Timeout};
        let text = if let Io(cause) = &error { cause.to_string() } else { error.to_string() };
        match error {
            Timeout(_) => Self::Transient("the download stalls".into()),
            Io(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                Self::Transient("the download is cut short".into())
            }
            Io(_) | Rustls(_) if text.contains("certificate") => Self::Permanent(format!(
                "{text}; set PIP_CERT or SSL_CERT_FILE to your certificate authority's file"
            )),
            Io(_) | Protocol(_) | HostNotFound | ConnectionFailed => Self::Transient(text),
            _ => Self::Permanent(text),
        }
    }
}
