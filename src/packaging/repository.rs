//! One place in which an installer looks for packages.

use std::path::Path;

use serde::Deserialize;

use crate::packaging::summaries::Place;

/// It answers 403 for a package that it lacks, as a bucket of S3 does.
const PYTORCH_HOST: &str = "download.pytorch.org";

/// An index, or a page or folder of links.
#[derive(Debug, Clone, PartialEq)]
pub struct Repository {
    pub place: Place,
    pub kind: RepositoryKind,
    /// The keys other than `url` of the entry for it in uv's settings.
    pub(super) options: toml::Table,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RepositoryKind {
    /// Where anyone may publish under a name that is free.
    DefaultIndex,
    Index,
    /// One that an installer uses only when it is told to, such as PyTorch's.
    NamedIndex,
    Links,
}

/// An `[[index]]` of uv's settings.
#[derive(Deserialize)]
struct Entry {
    url: String,
    #[serde(flatten)]
    options: toml::Table,
}

impl Repository {
    pub fn new(kind: RepositoryKind, place: Place) -> Self {
        Self { place, kind, options: toml::Table::new() }
    }

    /// A path starts from `folder`. uv lets an index have a name, as in `ours=URL`.
    pub(super) fn parse(kind: RepositoryKind, text: &str, folder: &Path) -> Result<Self, String> {
        let named = text
            .split_once('=')
            .filter(|(name, _)| kind != RepositoryKind::Links && !name.contains([':', '/']));
        let (name, place) = named.map_or((None, text), |(name, place)| (Some(name), place));
        let options = name.map(|name| ("name".to_owned(), name.into())).into_iter().collect();
        Ok(Self { place: Place::parse(place, folder)?, kind, options })
    }

    pub(super) fn of_entry(entry: &toml::Value, folder: &Path) -> Result<Self, String> {
        let Entry { url, options } =
            entry.clone().try_into().map_err(|why: toml::de::Error| why.message().to_owned())?;
        let is_set = |key| options.get(key) == Some(&true.into());
        let kind = match (is_set("explicit"), is_set("default")) {
            (true, _) => RepositoryKind::NamedIndex,
            (false, true) => RepositoryKind::DefaultIndex,
            (false, false) => RepositoryKind::Index,
        };
        Ok(Self { place: Place::parse(&url, folder)?, kind, options })
    }

    /// As an `[[index]]` of uv's settings, with its credentials.
    pub(super) fn to_entry(&self) -> toml::Table {
        let mut entry = self.options.clone();
        entry.insert("url".into(), self.url_with_secrets().into());
        entry.insert("default".into(), self.replaces_builtin_index().into());
        entry
    }

    pub(super) fn replaces_builtin_index(&self) -> bool {
        self.kind == RepositoryKind::DefaultIndex
            || self.options.get("default") == Some(&true.into())
    }

    pub(super) fn url_with_secrets(&self) -> String {
        self.place.to_url().map(|url| url.with_secrets().to_string()).unwrap_or_default()
    }

    pub fn name(&self) -> Option<&str> {
        self.options.get("name")?.as_str()
    }

    /// Whether one page lists the files of all its packages.
    pub fn is_flat(&self) -> bool {
        self.kind == RepositoryKind::Links
            || self.options.get("format").is_some_and(|it| it.as_str() == Some("flat"))
    }

    /// The statuses with which it says that it does not have a package.
    pub(super) fn statuses_for_absent(&self) -> Vec<u16> {
        let listed =
            self.options.get("ignore-error-codes").and_then(|it| it.clone().try_into().ok());
        let is_pytorchs = matches!(&self.place, Place::Url(url) if url.with_secrets().host_str() == Some(PYTORCH_HOST));
        let mut statuses: Vec<u16> = listed.unwrap_or_default();
        statuses.extend(is_pytorchs.then_some(403));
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
    fn a_name_is_told_from_a_url_that_has_an_equals_sign() {
        let read = |text| (index(text).name().map(str::to_owned), index(text).place.to_string());
        assert_eq!(read("ours=https://host/a"), (Some("ours".into()), "https://host/a".into()));
        assert_eq!(read("https://me:a=b@host/a"), (None, "https://host/a".into()));
        assert_eq!(read("./wheels/"), (None, "/here/wheels".into()));
    }

    #[test]
    fn only_pytorchs_index_is_known_to_answer_403_for_a_missing_package() {
        assert_eq!(
            index("https://download.pytorch.org/whl/cu126").statuses_for_absent(),
            [403, 404]
        );
        assert_eq!(index("https://example.com/whl/cu126").statuses_for_absent(), [404]);
    }
}
