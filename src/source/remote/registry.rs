//! Pulls from one repository of a registry, using the OCI distribution API.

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
use super::retry::{RetryError, retry};
use crate::error::{Error, Result};
use crate::safe_url::SafeUrl;

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
/// Registries refuse a manifest of more than 4 MiB.
const MAX_DOCUMENT_SIZE: u64 = 16 << 20;

pub struct Registry {
    pub reference: Reference,
    client: Client,
    /// The base URL of the API, which ends in `/v2/`.
    api: SafeUrl,
    /// The first `WWW-Authenticate` challenge, which is reused whenever a token expires. The
    /// challenge that nvcr.io sends on expiry names a server that rejects anonymous clients.
    challenge: OnceLock<String>,
    authorization: Mutex<Option<Authorization>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Endpoint {
    Manifests,
    Blobs,
}

/// A reader of a blob. It connects on the first read, and resumes after a broken connection.
pub struct BlobStream<'a> {
    registry: &'a Registry,
    url: SafeUrl,
    size: Option<u64>,
    received: u64,
    response: Option<Response>,
}

impl Registry {
    pub fn open(reference: &str, timeout: Duration) -> Result<Self> {
        // The error omits the reference, since people try to put a password in it.
        const INVALID: &str = "docker:// must be followed by an image name, such as \
            example.com/team/app:v1; credentials come from `docker login`";
        let reference = Reference::parse(reference).ok_or_else(|| Error::usage(INVALID))?;
        let api_over = |scheme| {
            let url = format!("{scheme}://{}/v2/", reference.servers().0);
            url.parse::<SafeUrl>().map_err(|_| Error::usage(INVALID))
        };
        let mut api = api_over("https")?;
        let mut client = Client::new(Credentials::default(), timeout)?;
        client.is_for_registry = true;
        if is_loopback(&api) {
            let plain = api_over("http")?;
            // A server that expects TLS responds with 400, or closes the connection.
            if client.get(&plain, None).is_ok_and(|it| it.status != StatusCode::BAD_REQUEST) {
                api = plain;
            }
        }
        let (challenge, authorization) = Default::default();
        Ok(Self { reference, client, api, challenge, authorization })
    }

    /// Fetches the manifest that the reference names.
    pub fn named_manifest(&self) -> Result<Vec<u8>, String> {
        let bytes = self.document(Endpoint::Manifests, &self.reference.version)?;
        if serde_json::from_slice::<Value>(&bytes).is_ok_and(|it| it["schemaVersion"] == 1) {
            return Err("its manifest is in Docker's schema 1, which is no longer supported; \
                `skopeo copy docker://IMAGE oci:FOLDER` converts it"
                .into());
        }
        Ok(bytes)
    }

    pub fn document(&self, endpoint: Endpoint, name: &str) -> Result<Vec<u8>, String> {
        let url = self.url(endpoint, name);
        let read = || {
            let mut bytes = Vec::new();
            let accept = (endpoint == Endpoint::Manifests).then_some((ACCEPT, MANIFEST_TYPES));
            self.get(&url, accept)?.take(MAX_DOCUMENT_SIZE).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        retry(&url, read).map_err(|error| error.reason())
    }

    pub fn blob(&self, digest: &str, size: Option<u64>) -> BlobStream<'_> {
        let url = self.url(Endpoint::Blobs, digest);
        BlobStream { registry: self, url, size, received: 0, response: None }
    }

    fn url(&self, endpoint: Endpoint, name: &str) -> SafeUrl {
        let endpoint = if endpoint == Endpoint::Blobs { "blobs" } else { "manifests" };
        let mut url = self.api.unredacted().clone();
        url.set_path(&format!("/v2/{}/{endpoint}/{name}", self.reference.repository));
        url.into()
    }

    fn get(
        &self,
        url: &SafeUrl,
        header: Option<(HeaderName, &str)>,
    ) -> Result<Response, RetryError> {
        let cached = self.authorization.lock().ok().and_then(|it| it.clone());
        let mut response = self.client.get_with_auth(cached.as_ref(), url, header.clone())?;
        // Only the registry itself, and not a redirect target, may say where to send a password.
        let is_same_origin = response.url.unredacted().origin() == url.unredacted().origin();
        if response.status == StatusCode::UNAUTHORIZED && is_same_origin {
            let header_value = || response.header(WWW_AUTHENTICATE).unwrap_or_default().to_owned();
            let challenge = self.challenge.get_or_init(header_value);
            response.drain_body();
            let auth = registry_auth::authenticate(&self.client, challenge, &self.reference)?;
            response = self.client.get_with_auth(Some(&auth), url, header)?;
            self.authorization.lock().iter_mut().for_each(|it| **it = Some(auth.clone()));
        }
        let reason = match response.status {
            StatusCode::OK | StatusCode::PARTIAL_CONTENT => return Ok(response),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                registry_auth::denial_reason(&self.reference)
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
    fn read_once(&mut self, buffer: &mut [u8]) -> Result<usize, RetryError> {
        let mut response = self.response.take().map_or_else(|| self.connect(), Ok)?;
        let count = response.read(buffer)?;
        self.received += count as u64;
        match self.size {
            Some(size) if self.received > size => {
                let reason = format!("it is larger than the {size} bytes that its manifest says");
                return Err(RetryError::Permanent(reason));
            }
            Some(size) if count == 0 && self.received < size => {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
            _ => self.response = Some(response),
        }
        Ok(count)
    }

    fn connect(&self) -> Result<Response, RetryError> {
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
