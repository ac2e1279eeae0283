//! Authenticates to a registry with the credentials that `docker login` or `podman login` stored.

use std::path::PathBuf;

use docker_credential::CredentialRetrievalError::{
    HelperCommunicationError, HelperFailure, MalformedHelperResponse, NoCredentialConfigured,
};
use docker_credential::DockerCredential;
use regex::regex;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::client::Client;
use super::credentials::Authorization;
use super::reference::Reference;
use super::response::Response;
use super::retry::RetryError;
use crate::source::{Source, Variables};
use crate::text::first_lines;

#[derive(Deserialize)]
struct TokenResponse {
    token: Option<String>,
    access_token: Option<String>,
}

/// Returns the authorisation that satisfies `challenge`, the value of a `WWW-Authenticate` header.
pub(super) fn authenticate(
    client: &Client,
    challenge: &str,
    reference: &Reference,
) -> Result<Authorization, RetryError> {
    let stored = stored_credentials(&std::env::vars_os().collect(), reference)?;
    let basic = match &stored {
        Some(DockerCredential::UsernamePassword(user, password)) => {
            Some(Authorization::basic(user, password))
        }
        _ => None,
    };
    if !challenge.to_lowercase().starts_with("bearer") {
        return basic.ok_or_else(|| RetryError::Permanent(denial_reason(reference)));
    }
    let parameter = |name| {
        let found = regex!(r#"([[:word:]]+)="([^"]*)""#)
            .captures_iter(challenge)
            .find(|it| &it[1] == name)?;
        Some(found.get(2)?.as_str())
    };
    let no_realm = || RetryError::Permanent("the registry names no token server".into());
    let mut realm = parameter("realm").and_then(|it| Url::parse(it).ok()).ok_or_else(no_realm)?;
    let scope = format!("repository:{}:pull", reference.repository);
    let mut query = Vec::from_iter(parameter("service").map(|it| ("service", it)));
    query.push(("scope", &scope));
    let mut response = if let Some(DockerCredential::IdentityToken(token)) = &stored {
        query.extend([("grant_type", "refresh_token"), ("client_id", "stackcheck")]);
        query.push(("refresh_token", token));
        client.post_form(&realm.into(), &query)?
    } else {
        realm.query_pairs_mut().extend_pairs(query);
        client.get_with_auth(basic.as_ref(), &realm.into(), None)?
    };
    match response.status.as_u16() {
        200 => {}
        400 | 401 | 403 => return Err(failure(response, denial_reason(reference))),
        _ => {
            let reason = format!("the registry's token server answers {}", response.status);
            return Err(failure(response, reason));
        }
    }
    let grant = serde_json::from_slice::<TokenResponse>(&response.drain_body()).ok();
    let no_token = || RetryError::Permanent("the registry's token server returned no token".into());
    let token = grant.and_then(|it| it.token.or(it.access_token)).ok_or_else(no_token)?;
    Ok(Authorization::bearer(&token))
}

/// Adds the registry's own message to `reason`, as it may mention a quota or terms to accept.
pub(super) fn failure(mut response: Response, reason: String) -> RetryError {
    let body: Value = serde_json::from_slice(&response.drain_body()).unwrap_or_default();
    // The distribution API uses the first form, and Docker's token server uses the second.
    let message = body["errors"][0]["message"].as_str().or(body["details"].as_str());
    response.failure(match message {
        Some(message) => format!("{reason} (it says: {})", first_lines(message)),
        None => reason,
    })
}

/// Returns the most likely reason for a 401 or 403 response from the registry.
pub(super) fn denial_reason(reference: &Reference) -> String {
    let reason = match stored_credentials(&std::env::vars_os().collect(), reference) {
        Ok(Some(_)) => {
            "refuses the stored credentials: the password is wrong, or it may not read this image"
        }
        _ => "wants credentials, or has no such repository",
    };
    format!("the registry {reason}; run `docker login {}`", reference.registry)
}

fn stored_credentials(
    variables: &Variables,
    reference: &Reference,
) -> Result<Option<DockerCredential>, RetryError> {
    for (file, keys) in credential_files(variables, reference).filter(|(file, _)| file.exists()) {
        // The error omits the credential helper's output, which may hold the password.
        let unusable = |why: &str| RetryError::Permanent(format!("{} {why}", file.display()));
        let text =
            Source::Live.read(&file).map_err(|why| unusable(&format!("cannot be read: {why}")))?;
        for key in keys {
            match docker_credential::get_credential_from_reader(&text[..], &key) {
                Ok(credentials) => return Ok(Some(credentials)),
                Err(NoCredentialConfigured) => {}
                Err(HelperFailure { stdout, .. }) if stdout.contains("not found") => {}
                Err(HelperFailure { .. } | HelperCommunicationError | MalformedHelperResponse) => {
                    let reason = "names a credential helper that is not on PATH, or fails";
                    return Err(unusable(reason));
                }
                Err(_) => return Err(unusable("is not a file that `docker login` wrote")),
            }
        }
    }
    Ok(None)
}

/// Returns each file that may hold credentials, with the keys to look up in that file.
fn credential_files(
    variables: &Variables,
    reference: &Reference,
) -> impl Iterator<Item = (PathBuf, Vec<String>)> {
    let docker = vec![reference.servers().1.to_owned()];
    // Podman stores credentials under the registry's short name, or under any path within it.
    let full_name = format!("{}/{}", reference.registry, reference.repository);
    let shorter = |path: &&str| Some(full_name[..path.rfind('/')?].as_ref());
    let podman = std::iter::successors(Some(full_name.as_str()), shorter).map(str::to_owned);
    let podman: Vec<_> = podman.chain(docker.clone()).collect();

    let under = |name, rest| variables.path(name).map(|folder| folder.join(rest));
    let uid = rustix::process::getuid().as_raw();
    let runtime_file = under("XDG_RUNTIME_DIR", "containers/auth.json")
        .unwrap_or_else(|| format!("/run/containers/{uid}/auth.json").into());
    let config_file = under("XDG_CONFIG_HOME", "containers/auth.json")
        .or(under("HOME", ".config/containers/auth.json"));
    let files = [
        (variables.path("REGISTRY_AUTH_FILE").map(PathBuf::from), podman.clone()),
        (under("DOCKER_CONFIG", "config.json").or(under("HOME", ".docker/config.json")), docker),
        (Some(runtime_file), podman.clone()),
        (config_file, podman),
    ];
    files.into_iter().filter_map(|(file, keys)| Some((file?, keys)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_docker_hub_credentials_of_docker_and_podman() {
        let rows = [
            (".docker/config.json", "https://index.docker.io/v1/", true),
            ("run/containers/auth.json", "docker.io", true),
            (".config/containers/auth.json", "docker.io/vllm", true),
            ("run/containers/auth.json", "docker.io/other", false),
            ("run/containers/auth.json", "quay.io", false),
        ];
        for (file, key, is_found) in rows {
            let home = tempfile::tempdir().unwrap();
            let file = home.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            let stored = serde_json::json!({ "auths": { key: { "auth": "bWU6cmlnaHQ=" } } });
            std::fs::write(file, stored.to_string()).unwrap();
            let variables =
                [("HOME", home.path().into()), ("XDG_RUNTIME_DIR", home.path().join("run"))];
            let reference = Reference::parse("vllm/vllm-openai").unwrap();
            let found = stored_credentials(&variables.into_iter().collect(), &reference);
            let expected = DockerCredential::UsernamePassword("me".into(), "right".into());
            assert_eq!(found.ok().unwrap(), is_found.then_some(expected), "{key}");
        }
    }
}
