//! One repository of a registry, through the pull half of the OCI distribution API.

use std::io::{self, Read};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use serde_json::Value;
use ureq::http::StatusCode;
use ureq::http::header::{ACCEPT, HeaderName, RANGE, WWW_AUTHENTICATE};

use super::client::{Client, is_loopback};
use super::credentials::{Authorization, Credentials};
use super::reference::Reference;
use super::registry_auth;
use super::response::Response;
use super::retry::{Failure, retry};
use crate::error::{Error, Result};
use crate::safe_url::SafeUrl;

const MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
/// Registries refuse a manifest of more than 4 MiB.
const DOCUMENT_LIMIT: u64 = 16 << 20;

pub struct Registry {
    pub reference: Reference,
    client: Client,
    /// Ends in `/v2/`.
    api: SafeUrl,
    /// Its first challenge, which is answered again whenever a token expires. The one that nvcr.io
    /// sends then names a server that refuses anonymous clients.
    challenge: OnceLock<String>,
    authorization: Mutex<Option<Authorization>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Manifests,
    Blobs,
}

/// A blob's bytes, in order. It connects when it is first read, and again where a connection broke off.
pub struct BlobStream<'a> {
    registry: &'a Registry,
    url: SafeUrl,
    size: Option<u64>,
    received: u64,
    response: Option<Response>,
}

impl Registry {
    pub fn open(reference: &str, timeout: Duration) -> Result<Self> {
        // It is not repeated, since people try to put a password in it.
        let invalid = || {
            Error::usage(
                "what follows docker:// is no image's name, such as example.com/team/app:v1; credentials come from `docker login`",
            )
        };
        let reference = Reference::parse(reference).ok_or_else(invalid)?;
        let api_over = |scheme| {
            format!("{scheme}://{}/v2/", reference.servers().0)
                .parse::<SafeUrl>()
                .map_err(|_| invalid())
        };
        let mut api = api_over("https")?;
        let mut client = Client::new(Credentials::default(), timeout)?;
        client.is_for_registry = true;
        if is_loopback(&api) {
            let plain = api_over("http")?;
            // A server that speaks TLS answers 400, or hangs up.
            let speaks_plain =
                client.get(&plain, None).is_ok_and(|it| it.status != StatusCode::BAD_REQUEST);
            api = if speaks_plain { plain } else { api };
        }
        Ok(Self {
            reference,
            client,
            api,
            challenge: OnceLock::new(),
            authorization: Mutex::default(),
        })
    }

    /// The one that the reference names.
    pub fn named_manifest(&self) -> Result<Vec<u8>, String> {
        let bytes = self.document(Section::Manifests, &self.reference.version)?;
        if serde_json::from_slice::<Value>(&bytes).is_ok_and(|it| it["schemaVersion"] == 1) {
            return Err("its manifest is in Docker's schema 1, which is no longer supported; \
                `skopeo copy docker://IMAGE oci:FOLDER` converts it"
                .into());
        }
        Ok(bytes)
    }

    pub fn document(&self, section: Section, name: &str) -> Result<Vec<u8>, String> {
        let url = self.url(section, name);
        let read = || {
            let mut bytes = Vec::new();
            self.get(&url, (section == Section::Manifests).then_some((ACCEPT, MANIFESTS)))?
                .take(DOCUMENT_LIMIT)
                .read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        retry(&url, read).map_err(|error| error.reason())
    }

    pub fn blob(&self, digest: &str, size: Option<u64>) -> BlobStream<'_> {
        BlobStream {
            registry: self,
            url: self.url(Section::Blobs, digest),
            size,
            received: 0,
            response: None,
        }
    }

    fn url(&self, section: Section, name: &str) -> SafeUrl {
        let section = if section == Section::Blobs { "blobs" } else { "manifests" };
        let mut url = self.api.with_secrets().clone();
        url.set_path(&format!("/v2/{}/{section}/{name}", self.reference.repository));
        url.into()
    }

    fn get(&self, url: &SafeUrl, header: Option<(HeaderName, &str)>) -> Result<Response, Failure> {
        let known = self.authorization.lock().ok().and_then(|it| it.clone());
        let mut response = self.client.get_as(known.as_ref(), url, header.clone())?;
        // Only the registry itself may say where a password is to be sent.
        let is_own = response.url.with_secrets().origin() == url.with_secrets().origin();
        if response.status == StatusCode::UNAUTHORIZED && is_own {
            let challenge = self
                .challenge
                .get_or_init(|| response.header(WWW_AUTHENTICATE).unwrap_or_default().to_owned());
            response.short_body();
            let answer = registry_auth::answer(&self.client, challenge, &self.reference)?;
            response = self.client.get_as(Some(&answer), url, header)?;
            self.authorization.lock().iter_mut().for_each(|it| **it = Some(answer.clone()));
        }
        let reason = match response.status {
            StatusCode::OK | StatusCode::PARTIAL_CONTENT => return Ok(response),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                registry_auth::refusal(&self.reference)
            }
            StatusCode::NOT_FOUND => {
                let name = url.file_name();
                let kind = if name.contains(':') { "nothing with the digest" } else { "no tag" };
                format!("the registry has {kind} {name} in {}", self.reference.repository)
            }
            status => format!("the registry answers {status}"),
        };
        Err(registry_auth::failure(response, reason))
    }
}

impl BlobStream<'_> {
    fn read_once(&mut self, buffer: &mut [u8]) -> Result<usize, Failure> {
        let mut response = self.response.take().map_or_else(|| self.connect(), Ok)?;
        let count = response.read(buffer)?;
        self.received += count as u64;
        match self.size {
            Some(size) if self.received > size => {
                return Err(Failure::Permanent(format!(
                    "it is larger than the {size} bytes that its manifest says"
                )));
            }
            Some(size) if count == 0 && self.received < size => {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
            _ => self.response = Some(response),
        }
        Ok(count)
    }

    fn connect(&self) -> Result<Response, Failure> {
        tracing::debug!(url = %self.url, from = self.received, "download");
        let rest = format!("bytes={}-", self.received);
        let mut response =
            self.registry.get(&self.url, (self.received > 0).then_some((RANGE, &rest)))?;
        // A server that ignores ranges sends the whole blob again.
        if response.range().is_none() {
            io::copy(&mut (&mut response).take(self.received), &mut io::sink())?;
        }
        Ok(response)
    }
}

impl Read for BlobStream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        retry(&self.url.clone(), || self.read_once(buffer))
            .map_err(|error| io::Error::new(io::ErrorKind::ConnectionAborted, error.reason()))
    }
}

impl std::fmt::Debug for Registry {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Registry").field("reference", &self.reference).finish_non_exhaustive()
    }
}
