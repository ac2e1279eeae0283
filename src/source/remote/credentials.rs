//! Finds the user's credentials for a URL: in the URL, in an index's settings, or in `.netrc`.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use netrc::Netrc;
use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};
use crate::safe_url::SafeUrl;

/// The value of an `Authorization` header. It has no `Debug`, so that it cannot be logged.
#[derive(Clone)]
pub struct Authorization(pub(super) String);

/// Credentials by index and host. A lock's URLs have none, so each URL is matched to its index.
#[derive(Clone, Default)]
pub struct Credentials {
    by_index: Vec<(SafeUrl, Authorization)>,
    netrc: Arc<Netrc>,
}

impl Credentials {
    pub fn from_netrc() -> Result<Self> {
        let Some(file) = Netrc::get_file() else { return Ok(Self::default()) };
        // The parser's error is dropped, because it quotes the file and so may show a password.
        let invalid = |_| Error::invalid(&file, "it cannot be read as a .netrc");
        let netrc = Netrc::from_file(&file).map_err(invalid)?;
        Ok(Self { by_index: Vec::new(), netrc: netrc.into() })
    }

    /// Stores the credentials in `url`, if it has any.
    pub fn add_from(&mut self, url: &SafeUrl) {
        self.by_index.extend(Authorization::from_url(url).map(|it| (url.clone(), it)));
    }

    pub fn add(&mut self, index: SafeUrl, authorization: Authorization) {
        self.by_index.push((index, authorization));
    }

    /// Returns the credentials for `url`. A server may have a token for each path, as GitLab has
    /// for each project. Files lie beside an index, not under it, so the longest shared path wins.
    pub(super) fn for_url(&self, url: &SafeUrl) -> Option<Authorization> {
        let origin = url.unredacted().origin();
        let shared_parts = |index: &SafeUrl| {
            let pairs = index.path().split('/').zip(url.path().split('/'));
            pairs.take_while(|(a, b)| a == b).count()
        };
        let from_index = || {
            let on_server = self.by_index.iter().filter(|it| it.0.unredacted().origin() == origin);
            // On a tie the first index must win, and `max_by_key` returns the last.
            Some(on_server.rev().max_by_key(|(index, _)| shared_parts(index))?.1.clone())
        };
        let from_netrc = || {
            let hosts = &self.netrc.hosts;
            let entry = hosts.get(url.unredacted().host_str()?).or(hosts.get("default"))?;
            Some(Authorization::basic(&entry.login, &entry.password))
        };
        Authorization::from_url(url).or_else(from_index).or_else(from_netrc)
    }
}

impl Authorization {
    pub fn basic(user: &str, password: &str) -> Self {
        Self(format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))))
    }

    pub fn bearer(token: &str) -> Self {
        Self(format!("Bearer {token}"))
    }

    fn from_url(url: &SafeUrl) -> Option<Self> {
        let url = url.unredacted();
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
    fn matches_credentials_by_origin_and_longest_path() {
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
