//! Why a check could not be made. A fault in the thing being checked is a finding instead.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;

use crate::safe_url::redact;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Its message holds no secret, even where the user typed a URL in place of a path.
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

    /// Its message without the path.
    pub fn reason(&self) -> String {
        match self {
            Self::Io { source, .. } => source.to_string(),
            Self::Invalid { reason, .. } | Self::Usage(reason) => redact(reason).into_owned(),
        }
    }
}

/// Names the file that an I/O error is about.
pub trait AtPath<T> {
    fn at(self, path: impl Into<PathBuf>) -> Result<T>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: impl Into<PathBuf>) -> Result<T> {
        self.map_err(|source| Error::Io { path: path.into(), source })
    }
}
