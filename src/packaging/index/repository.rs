//! A package index or `--find-links` location.

use std::path::Path;

use serde::Deserialize;

use crate::packaging::summaries::UrlOrPath;

/// The host of PyTorch's indexes. Like an S3 bucket, it answers 403 for a missing package.
const PYTORCH_HOST: &str = "download.pytorch.org";

/// An index, or a page or folder of links, in which an installer looks for packages.
#[derive(Debug, Clone, PartialEq)]
pub struct Repository {
    pub location: UrlOrPath,
    pub kind: RepositoryKind,
    /// The keys of its `[[index]]` table in uv's settings, other than `url`.
    pub(in crate::packaging) options: toml::Table,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RepositoryKind {
    /// PyPI or its replacement, where anyone may publish under an unused name.
    DefaultIndex,
    Index,
    /// An index that an installer uses only when told to, such as PyTorch's.
    ExplicitIndex,
    FindLinks,
}

/// An `[[index]]` table in uv's settings.
#[derive(Deserialize)]
struct IndexTable {
    url: String,
    #[serde(flatten)]
    options: toml::Table,
}

impl Repository {
    pub fn new(kind: RepositoryKind, location: UrlOrPath) -> Self {
        Self { location, kind, options: toml::Table::new() }
    }

    /// Parses a URL, a path relative to `folder`, or uv's `NAME=URL` form for an index.
    pub fn parse(kind: RepositoryKind, text: &str, folder: &Path) -> Result<Self, String> {
        let named = text
            .split_once('=')
            .filter(|(name, _)| kind != RepositoryKind::FindLinks && !name.contains([':', '/']));
        let (name, location) = named.map_or((None, text), |(name, rest)| (Some(name), rest));
        let options = name.map(|name| ("name".to_owned(), name.into())).into_iter().collect();
        Ok(Self { location: UrlOrPath::parse(location, folder)?, kind, options })
    }

    pub fn from_toml(entry: &toml::Value, folder: &Path) -> Result<Self, String> {
        let IndexTable { url, options } =
            entry.clone().try_into().map_err(|why: toml::de::Error| why.message().to_owned())?;
        let is_set = |key| options.get(key) == Some(&true.into());
        let kind = match (is_set("explicit"), is_set("default")) {
            (true, _) => RepositoryKind::ExplicitIndex,
            (false, true) => RepositoryKind::DefaultIndex,
            (false, false) => RepositoryKind::Index,
        };
        Ok(Self { location: UrlOrPath::parse(&url, folder)?, kind, options })
    }

    /// Returns the `[[index]]` table for uv's settings, including credentials.
    pub fn to_toml(&self) -> toml::Table {
        let mut entry = self.options.clone();
        entry.insert("url".into(), self.url_with_credentials().into());
        entry.insert("default".into(), self.replaces_builtin_index().into());
        entry
    }

    pub(super) fn replaces_builtin_index(&self) -> bool {
        self.kind == RepositoryKind::DefaultIndex
            || self.options.get("default") == Some(&true.into())
    }

    pub(super) fn url_with_credentials(&self) -> String {
        self.location.to_url().map(|url| url.unredacted().to_string()).unwrap_or_default()
    }

    pub fn name(&self) -> Option<&str> {
        self.options.get("name")?.as_str()
    }

    /// Returns whether a single page lists the files of all packages.
    pub fn is_flat(&self) -> bool {
        self.kind == RepositoryKind::FindLinks
            || self.options.get("format").is_some_and(|it| it.as_str() == Some("flat"))
    }

    /// Returns the HTTP statuses that mean that the repository does not have a package.
    pub(super) fn not_found_statuses(&self) -> Vec<u16> {
        let codes = self.options.get("ignore-error-codes");
        let listed = codes.and_then(|it| it.clone().try_into().ok());
        let is_pytorch = matches!(&self.location, UrlOrPath::Url(url) if url.unredacted().host_str() == Some(PYTORCH_HOST));
        let mut statuses: Vec<u16> = listed.unwrap_or_default();
        statuses.extend(is_pytorch.then_some(403));
        statuses.extend((!self.is_flat()).then_some(404));
        statuses
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn index(text: &str) -> Repository {
        Repository::parse(RepositoryKind::Index, text, "/here".as_ref()).unwrap()
    }

    #[test]
    fn tells_index_name_from_equals_sign_in_url() {
        let read = |text| (index(text).name().map(str::to_owned), index(text).location.to_string());
        assert_eq!(read("ours=https://host/a"), (Some("ours".into()), "https://host/a".into()));
        assert_eq!(read("https://me:a=b@host/a"), (None, "https://host/a".into()));
        assert_eq!(read("./wheels/"), (None, "/here/wheels".into()));
    }

    #[test]
    fn treats_403_as_not_found_only_on_pytorch_index() {
        let statuses = |url| index(url).not_found_statuses();
        assert_eq!(statuses("https://download.pytorch.org/whl/cu126"), [403, 404]);
        assert_eq!(statuses("https://example.com/whl/cu126"), [404]);
    }
}
