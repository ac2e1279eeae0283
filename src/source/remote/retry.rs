//! Which failures are worth another attempt, and how long to wait before it.

use std::io;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::safe_url::SafeUrl;

const MAX_ATTEMPTS: u32 = 4;
const FIRST_DELAY: Duration = Duration::from_millis(250);
/// A server that asks for a longer wait, as for a daily quota, is not waited for.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

pub(super) enum Failure {
    /// Another attempt may succeed.
    Transient(String),
    /// The server has said when to try again.
    RetryAfter(Duration, String),
    /// The attempt got further than any before it, so those no longer count.
    Progressed(String),
    Permanent(String),
}

/// Repeats `attempt` with growing delays. `url` names it in an error.
pub(super) fn retry<T>(
    url: &SafeUrl,
    mut attempt: impl FnMut() -> Result<T, Failure>,
) -> Result<T> {
    let mut failures = 0;
    let reason = loop {
        let (reason, least_delay) = match attempt() {
            Ok(value) => return Ok(value),
            Err(Failure::Permanent(reason)) => break reason,
            Err(Failure::RetryAfter(delay, reason)) if delay > MAX_RETRY_AFTER => {
                break format!("{reason}; it asks to wait {}", humantime::format_duration(delay));
            }
            Err(Failure::RetryAfter(delay, reason)) => (reason, delay),
            Err(Failure::Transient(reason)) => (reason, Duration::ZERO),
            Err(Failure::Progressed(reason)) => {
                failures = 0;
                (reason, Duration::ZERO)
            }
        };
        failures += 1;
        if failures == MAX_ATTEMPTS {
            break format!("{reason}, in each of {failures} attempts");
        }
        std::thread::sleep(least_delay.max(FIRST_DELAY * (1 << (failures - 1))));
    };
    Err(Error::invalid(url.to_string(), reason))
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        // This unwraps ureq's own error from one that reading a body gave.
        ureq::Error::from(error).into()
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        use ureq::Error::{ConnectionFailed, HostNotFound, Io, Protocol, Rustls, Timeout};
        let text = if let Io(cause) = &error { cause.to_string() } else { error.to_string() };
        match error {
            Timeout(_) => Self::Transient("the download stalls".into()),
            Io(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                Self::Transient("the download is cut short".into())
            }
            Io(_) | Rustls(_) if text.contains("certificate") => Self::Permanent(format!(
                "{text}; name your certificate authority's file in PIP_CERT or SSL_CERT_FILE"
            )),
            Io(_) | Protocol(_) | HostNotFound | ConnectionFailed => Self::Transient(text),
            _ => Self::Permanent(text),
        }
    }
}
