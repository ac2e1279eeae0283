//! The HTTP client, which picks certificates, proxies and credentials, and reuses connections.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ureq::http::StatusCode;
use ureq::http::header::{AUTHORIZATION, HeaderName, LOCATION};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Proxy};
use url::{Host, Url};

use super::credentials::{Authorization, Credentials};
use super::proxy;
use super::response::Response;
use super::retry::RetryError;
use crate::error::{Error, Result};
use crate::safe_url::SafeUrl;

/// The variables from which pip takes a CA bundle, in order of precedence.
const CERTIFICATE_VARIABLES: [&str; 4] =
    ["PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"];

const MAX_REDIRECTS: usize = 10;
/// This is enough for every download thread to keep its connection.
const MAX_IDLE_CONNECTIONS: usize = 32;

#[derive(Debug)]
pub struct Client {
    /// Each agent has its own proxy and connection pool.
    direct: Agent,
    http: Agent,
    https: Agent,
    credentials: Credentials,
    /// Whether Docker's rules apply: plain HTTP is for loopback only, and loopback skips the proxy.
    pub(super) is_for_registry: bool,
}

pub fn certificate_bundle() -> Option<PathBuf> {
    let mut values = CERTIFICATE_VARIABLES.iter().filter_map(std::env::var_os);
    values.find(|value| !value.is_empty()).map(PathBuf::from)
}

impl Client {
    /// Creates a client. A connection counts as stalled after `timeout` without any data.
    pub fn new(credentials: Credentials, timeout: Duration) -> Result<Self> {
        #[expect(deprecated, reason = "the other provider needs a larger C toolchain to build")]
        let cryptography = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(trusted_certificates()?)
            .unversioned_rustls_crypto_provider(cryptography)
            .build();
        let agent = |proxy: Option<Proxy>| {
            Agent::config_builder()
                .user_agent(concat!("stackcheck/", env!("CARGO_PKG_VERSION")))
                .http_status_as_error(false)
                .max_redirects(0)
                .max_idle_connections(MAX_IDLE_CONNECTIONS)
                .max_idle_connections_per_host(MAX_IDLE_CONNECTIONS)
                .timeout_resolve(Some(timeout))
                .timeout_connect(Some(timeout))
                .timeout_per_read(Some(timeout))
                .timeout_per_write(Some(timeout))
                .tls_config(tls.clone())
                .proxy(proxy)
                .build()
                .new_agent()
        };
        Ok(Self {
            direct: agent(None),
            http: agent(proxy::for_scheme("http")?),
            https: agent(proxy::for_scheme("https")?),
            credentials,
            is_for_registry: false,
        })
    }

    /// Sends a GET request and returns the response, whatever its status.
    pub(super) fn get(
        &self,
        url: &SafeUrl,
        header: Option<(HeaderName, &str)>,
    ) -> Result<Response, RetryError> {
        self.get_with_auth(None, url, header)
    }

    /// Sends a GET request, with `authorization` for the origin of `url` only. Redirects are
    /// followed here, and not by ureq, so that each server receives only its own credentials.
    pub(super) fn get_with_auth(
        &self,
        authorization: Option<&Authorization>,
        url: &SafeUrl,
        header: Option<(HeaderName, &str)>,
    ) -> Result<Response, RetryError> {
        let (origin, mut url) = (url.unredacted().origin(), url.clone());
        for _ in 0..MAX_REDIRECTS {
            let mut request = self.agent_for(&url)?.get(request_target(&url).as_str());
            let given = authorization.filter(|_| url.unredacted().origin() == origin);
            if let Some(Authorization(value)) = given.cloned().or(self.credentials.for_url(&url)) {
                request = request.header(AUTHORIZATION, value);
            }
            if let Some((name, value)) = &header {
                request = request.header(name, *value);
            }
            let mut response = Response::new(url.clone(), request.call()?);
            let Some(next) = response.header(LOCATION).filter(|_| response.status.is_redirection())
            else {
                return Ok(response);
            };
            url = url
                .join(next)
                .map_err(|why| RetryError::Permanent(format!("a bad redirect: {why}")))?;
            response.drain_body();
        }
        Err(RetryError::Permanent(format!("more than {MAX_REDIRECTS} redirects")))
    }

    pub(super) fn post_form(
        &self,
        url: &SafeUrl,
        form: &[(&str, &str)],
    ) -> Result<Response, RetryError> {
        let request = self.agent_for(url)?.post(request_target(url).as_str());
        Ok(Response::new(url.clone(), request.send_form(form.iter().copied())?))
    }

    /// Turns any status other than 200 or 206 into an error. `url` is the URL that was requested.
    pub(super) fn accept(&self, url: &SafeUrl, response: Response) -> Result<Response, RetryError> {
        let is_same_server = url.unredacted().origin() == response.url.unredacted().origin();
        let had_credentials = self.credentials.for_url(&response.url).is_some()
            || (is_same_server && self.credentials.for_url(url).is_some());
        let advice = match response.status {
            StatusCode::OK | StatusCode::PARTIAL_CONTENT => return Ok(response),
            status if !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => "",
            _ if had_credentials => " to the credentials that it was given",
            _ => "; put credentials for it in ~/.netrc",
        };
        Err(response.failure(format!("the server answers {}{advice}", response.status)))
    }

    fn agent_for(&self, url: &SafeUrl) -> Result<&Agent, RetryError> {
        let is_secure = url.scheme() == "https";
        if self.is_for_registry && is_loopback(url) {
            Ok(&self.direct)
        } else if self.is_for_registry && !is_secure {
            Err(RetryError::Permanent(format!("{url} is plain HTTP, which is for loopback only")))
        } else if url.unredacted().host_str().is_some_and(proxy::is_exempt) {
            Ok(&self.direct)
        } else {
            Ok(if is_secure { &self.https } else { &self.http })
        }
    }
}

fn trusted_certificates() -> Result<RootCerts> {
    let mut certificates = rustls_native_certs::load_native_certs().certs;
    if let Some(bundle) = certificate_bundle() {
        let file = bundle.is_file().then_some(&*bundle);
        let folder = bundle.is_dir().then_some(&*bundle);
        let private = rustls_native_certs::load_certs_from_paths(file, folder).certs;
        if private.is_empty() {
            return Err(Error::invalid(bundle, "no certificate can be read from it"));
        }
        certificates.extend(private);
    }
    Ok(certificates.iter().map(|der| Certificate::from_der(der).to_owned()).into())
}

/// Returns the URL to request, which has the query but not the credentials or the fragment.
fn request_target(url: &SafeUrl) -> Url {
    let mut target = url.redacted().unredacted().clone();
    target.set_query(url.unredacted().query());
    target.set_fragment(None);
    target
}

pub(super) fn is_loopback(url: &SafeUrl) -> bool {
    match url.unredacted().host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
