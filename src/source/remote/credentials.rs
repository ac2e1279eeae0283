//! The credentials that the user has for each server.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use netrc::Netrc;
use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};
use crate::safe_url::SafeUrl;

/// The value of an `Authorization` header. It has no `Debug`, so that no log can show it.
#[derive(Clone)]
pub struct Authorization(pub(super) String);

/// A lock's URLs carry no credentials, so they are found again by the index that each belongs to.
#[derive(Clone, Default)]
pub struct Credentials {
    by_index: Vec<(SafeUrl, Authorization)>,
    netrc: Arc<Netrc>,
}

impl Credentials {
    pub fn from_netrc() -> Result<Self> {
        // The parser's message quotes the file.
        let read = |file: std::path::PathBuf| {
            Netrc::from_file(&file)
                .map_err(|_| Error::invalid(file, "it cannot be read as a .netrc"))
        };
        let netrc = Netrc::get_file().map(read).transpose()?.unwrap_or_default();
        Ok(Self { by_index: Vec::new(), netrc: netrc.into() })
    }

    /// Keeps the credentials in `url`, if it has any.
    pub fn add_from(&mut self, url: &SafeUrl) {
        self.by_index.extend(Authorization::in_url(url).map(|it| (url.clone(), it)));
    }

    pub fn add(&mut self, index: SafeUrl, authorization: Authorization) {
        self.by_index.push((index, authorization));
    }

    /// One server may have a token for each path, as GitLab has for each project. Its files lie
    /// beside an index rather than under it, so the index that shares most of the path is taken.
    pub(super) fn for_url(&self, url: &SafeUrl) -> Option<Authorization> {
        let origin = url.with_secrets().origin();
        let shared_parts = |index: &SafeUrl| {
            let pairs = index.path().split('/').zip(url.path().split('/'));
            pairs.take_while(|(a, b)| a == b).count()
        };
        let of_index = || {
            let on_server =
                self.by_index.iter().filter(|it| it.0.with_secrets().origin() == origin);
            // Of equals, `max_by_key` takes the last, and the first is the strongest.
            Some(on_server.rev().max_by_key(|(index, _)| shared_parts(index))?.1.clone())
        };
        let in_netrc = || {
            let hosts = &self.netrc.hosts;
            let entry = hosts.get(url.with_secrets().host_str()?).or(hosts.get("default"))?;
            Some(Authorization::basic(&entry.login, &entry.password))
        };
        Authorization::in_url(url).or_else(of_index).or_else(in_netrc)
    }
}

impl Authorization {
    pub fn basic(user: &str, password: &str) -> Self {
        Self(format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))))
    }

    pub fn bearer(token: &str) -> Self {
        Self(format!("Bearer {token}"))
    }

    fn in_url(url: &SafeUrl) -> Option<Self> {
        let url = url.with_secrets();
        let [user, password] = [url.username(), url.password().unwrap_or_default()]
            .map(|text| percent_decode_str(text).decode_utf8_lossy());
        (!user.is_empty() || !password.is_empty()).then(|| Self::basic(&user, &password))
    }
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_only_to_their_own_server_and_to_the_nearest_path() {
        let mut credentials = Credentials::default();
        for index in ["https://me:a%2Fb@host/1/pypi/simple", "https://me:other@host/2/pypi/simple"]
        {
            credentials.add_from(&index.parse().unwrap());
        }
        let sent = |url: &str| Some(credentials.for_url(&url.parse().unwrap())?.0);
        for (path, password) in [("1/pypi/files", "a/b"), ("2/pypi/files", "other"), ("x", "a/b")] {
            let expected = Authorization::basic("me", password).0;
            assert_eq!(sent(&format!("https://host/{path}/a.whl")), Some(expected), "{path}");
        }
        for other in ["http://host/a.whl", "https://host:8443/a.whl", "https://cdn.host/a.whl"] {
            assert_eq!(sent(other), None, "{other}");
        }
    }
}
