//! Errors that prevent a check from running. A fault in the checked stack is a finding instead.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;

use crate::safe_url::redact;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error whose message holds no credentials, even if the user typed a URL in place of a path.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {source}", redact(&path.to_string_lossy()))]
    Io { path: PathBuf, source: io::Error },
    #[error("{}: {}", redact(&path.to_string_lossy()), redact(reason))]
    Invalid { path: PathBuf, reason: String },
    #[error("{}", redact(.0))]
    Usage(String),
}

impl Error {
    pub fn invalid(path: impl Into<PathBuf>, reason: impl Display) -> Self {
        Self::Invalid { path: path.into(), reason: reason.to_string() }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::Usage(message.into())
    }

    /// Returns the message without the path.
    pub fn reason(&self) -> String {
        match self {
            Self::Io { source, .. } => source.to_string(),
            Self::Invalid { reason, .. } | Self::Usage(reason) => redact(reason).into_owned(),
        }
    }
}

/// Attaches a path to an I/O error.
pub trait AtPath<T> {
    fn at(self, path: impl Into<PathBuf>) -> Result<T>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: impl Into<PathBuf>) -> Result<T> {
        self.map_err(|source| Error::Io { path: path.into(), source })
    }
}
