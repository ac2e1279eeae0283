//! The URL or path of a wheel or a repository.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use url::Url;

use crate::safe_url::SafeUrl;
use crate::source::paths;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum UrlOrPath {
    File(PathBuf),
    /// An `http` or `https` URL.
    Url(SafeUrl),
}

impl UrlOrPath {
    /// Parses a URL, or a path relative to `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        if text.contains("://") || text.starts_with("file:") {
            return Self::from_url(text.parse().map_err(|why| format!("a bad URL: {why}"))?);
        }
        let path = std::path::absolute(folder.join(text)).map_err(|why| why.to_string())?;
        Ok(Self::File(path.components().collect()))
    }

    pub fn from_url(url: SafeUrl) -> Result<Self, String> {
        match (url.scheme(), url.unredacted().to_file_path()) {
            ("http" | "https", _) => Ok(Self::Url(url)),
            ("file", Ok(path)) => Ok(Self::File(path)),
            _ => Err("a URL that is not http, https or file".into()),
        }
    }

    /// Returns the location as a URL, or `None` for a relative path.
    pub fn to_url(&self) -> Option<SafeUrl> {
        match self {
            Self::File(path) => Url::from_file_path(path).ok().map(SafeUrl::from),
            Self::Url(url) => Some(url.clone()),
        }
    }

    /// Formats the location for `file`: without credentials, and relative if it is in that folder.
    pub fn format_for_file(&self, file: &Path) -> String {
        let folder = std::path::absolute(paths::parent_or_dot(file)).unwrap_or_default();
        match self {
            Self::File(path) if let Ok(inside) = path.strip_prefix(folder) => {
                paths::text(&Path::new(".").join(inside))
            }
            _ => self.to_string(),
        }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Url(_))
    }

    pub fn file_name(&self) -> String {
        match self {
            Self::File(path) => paths::file_name(path).into_owned(),
            Self::Url(url) => url.file_name(),
        }
    }

    /// Returns whether the two locations are equal apart from credentials and a trailing slash.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let normalise = |location: &Self| Some(location.to_url()?.redacted().as_folder());
        normalise(self) == normalise(other)
    }
}

impl fmt::Display for UrlOrPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Url(url) => url.fmt(f),
        }
    }
}
