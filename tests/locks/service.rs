//! A package index on loopback, with the habits of a real service.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::Engine;
use serde_json::json;

use crate::index::Upload;
use crate::web::{Reply, Request, Server};

#[derive(Debug, Clone, Copy)]
pub struct Service {
    pub name: &'static str,
    /// What comes before `/simple` and `/files`.
    pub path: &'static str,
    /// Whether its pages are JSON with dates, and not HTML without.
    has_dates: bool,
    has_hashes: bool,
    /// Whether one page lists the files of every package.
    pub is_flat: bool,
    pub status_for_missing: u16,
    ranges: Ranges,
    /// Whether a file is a redirect to a URL that is signed.
    signs: bool,
    /// The password for `path`. Every other path wants another.
    pub token: Option<&'static str>,
}

#[derive(Debug, Clone, Copy)]
enum Ranges {
    All,
    Ignored,
    /// It answers with this status to a request for a file's last bytes.
    NoSuffix(u16),
}

impl Service {
    pub const PYPI: Self = Self {
        name: "PyPI",
        path: "",
        has_dates: true,
        has_hashes: true,
        is_flat: false,
        status_for_missing: 404,
        ranges: Ranges::All,
        signs: false,
        token: None,
    };
    pub const PLAIN: Self = Self {
        name: "a plain web server",
        has_dates: false,
        ranges: Ranges::Ignored,
        ..Self::PYPI
    };
    pub const PYTORCH: Self = Self {
        name: "PyTorch",
        path: "/whl/nightly",
        has_dates: false,
        has_hashes: false,
        status_for_missing: 403,
        ..Self::PYPI
    };
    pub const GITHUB: Self = Self {
        name: "GitHub's releases",
        is_flat: true,
        has_dates: false,
        has_hashes: false,
        ranges: Ranges::NoSuffix(501),
        signs: true,
        ..Self::PYPI
    };
    pub const PYG: Self =
        Self { name: "PyG", is_flat: true, has_dates: false, has_hashes: false, ..Self::PYPI };
    pub const NEXUS: Self =
        Self { name: "Nexus", has_dates: false, ranges: Ranges::NoSuffix(404), ..Self::PYPI };
    pub const GITLAB: Self = Self {
        name: "GitLab",
        path: "/api/v4/projects/7/packages/pypi",
        has_dates: false,
        token: Some("hush7"),
        ..Self::PYPI
    };
    pub const AZURE: Self = Self {
        name: "Azure Artifacts",
        path: "/_packaging/feed@Release/pypi",
        has_dates: false,
        signs: true,
        token: Some("hush'1"),
        ..Self::PYPI
    };

    /// Its URL on `server`, with its credentials.
    pub fn url(&self, server: &Server) -> String {
        let credentials = self.token.map(|token| format!("me:{token}@")).unwrap_or_default();
        format!("http://{credentials}{}{}/simple", server.address, self.path)
    }

    /// `sent` counts the bytes of the files that it sends.
    pub fn serve(self, uploads: Vec<Upload>, sent: Arc<AtomicUsize>) -> Server {
        Server::start(move |request, _| {
            let (path, query) = request.target().split_once('?').unwrap_or((request.target(), ""));
            let last = path.trim_end_matches('/').rsplit('/').next().unwrap().replace("%2B", "+");
            let is_signed = path.starts_with("/signed/");
            if (is_signed && query != "signature=hush")
                || (!is_signed && !self.admits(path, request))
            {
                return Reply::status(401);
            }
            let is_listed = |(_, wheel): &&Upload| match self.is_flat {
                true => last == "simple",
                false => wheel.name.replace('_', "-") == last && path.starts_with(self.path),
            };
            let files: Vec<_> = uploads.iter().filter(is_listed).collect();
            match uploads.iter().find(|(_, wheel)| wheel.file_name == last) {
                Some(_) if self.signs && !is_signed => {
                    Reply::status(302).with("Location", &format!("/signed/{last}?signature=hush"))
                }
                Some((_, wheel)) => {
                    let reply = self.file(&wheel.bytes, request);
                    sent.fetch_add(reply.len(), Ordering::Relaxed);
                    reply
                }
                None if files.is_empty() => Reply::status(self.status_for_missing),
                None => self.page(&files),
            }
        })
    }

    fn admits(&self, path: &str, request: &Request) -> bool {
        self.token.is_none_or(|token| {
            let token = if path.starts_with(self.path) { token } else { "hush-other" };
            let expected = base64::engine::general_purpose::STANDARD.encode(format!("me:{token}"));
            request.header("authorization") == Some(&format!("Basic {expected}"))
        })
    }

    fn file(&self, bytes: &[u8], request: &Request) -> Reply {
        match self.ranges {
            Ranges::Ignored => Reply::whole(bytes),
            Ranges::NoSuffix(status)
                if request.header("range").is_some_and(|it| it.starts_with("bytes=-")) =>
            {
                Reply::status(status)
            }
            _ => Reply::ranged(bytes, request),
        }
    }

    fn page(&self, files: &[&Upload]) -> Reply {
        let url = |name: &str| format!("{}/files/{}", self.path, name.replace('+', "%2B"));
        let entry = |(day, wheel): &&Upload| {
            let (name, time) = (&wheel.file_name, format!("{day}T12:00:00.000000Z"));
            json!({ "filename": name, "url": url(name), "size": wheel.bytes.len(),
                    "hashes": { "sha256": wheel.sha256() }, "upload-time": time })
        };
        let anchor = |(_, wheel): &&Upload| {
            let hash =
                if self.has_hashes { format!("#sha256={}", wheel.sha256()) } else { String::new() };
            format!("<a href='{}{hash}'>{}</a>", url(&wheel.file_name), wheel.file_name)
        };
        let (kind, text) = match self.has_dates {
            true => (
                "application/vnd.pypi.simple.v1+json",
                json!({ "files": files.iter().map(entry).collect::<Vec<_>>() }).to_string(),
            ),
            false => ("text/html", files.iter().map(anchor).collect()),
        };
        Reply::whole(text.as_bytes()).with("Content-Type", kind)
    }
}
