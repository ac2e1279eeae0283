//! Answers a registry's challenge with what `docker login` or `podman login` has stored.

use std::path::PathBuf;
use std::sync::LazyLock;

use docker_credential::{CredentialRetrievalError, DockerCredential};
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::client::Client;
use super::credentials::Authorization;
use super::reference::Reference;
use super::response::Response;
use super::retry::Failure;
use crate::source::{Source, Variables};
use crate::text::headline;

static PARAMETER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(\w+)="([^"]*)""#).expect("the pattern is valid"));

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

/// `challenge` is the value of a `WWW-Authenticate` header.
pub(super) fn answer(
    client: &Client,
    challenge: &str,
    reference: &Reference,
) -> Result<Authorization, Failure> {
    let stored = stored_credentials(&std::env::vars_os().collect(), reference)?;
    let basic = match &stored {
        Some(DockerCredential::UsernamePassword(user, password)) => {
            Some(Authorization::basic(user, password))
        }
        _ => None,
    };
    if !challenge.to_lowercase().starts_with("bearer") {
        return basic.ok_or_else(|| Failure::Permanent(refusal(reference)));
    }
    let parameter = |name| {
        let found = PARAMETER.captures_iter(challenge).find(|it| &it[1] == name)?;
        Some(found.get(2)?.as_str())
    };
    let mut realm = parameter("realm")
        .and_then(|it| Url::parse(it).ok())
        .ok_or_else(|| Failure::Permanent("the registry names no server for its tokens".into()))?;
    let scope = format!("repository:{}:pull", reference.repository);
    let mut query = Vec::from_iter(parameter("service").map(|it| ("service", it)));
    query.push(("scope", &scope));
    let mut response = if let Some(DockerCredential::IdentityToken(token)) = &stored {
        query.extend([
            ("grant_type", "refresh_token"),
            ("client_id", "stackcheck"),
            ("refresh_token", token),
        ]);
        client.post_form(&realm.into(), &query)?
    } else {
        realm.query_pairs_mut().extend_pairs(query);
        client.get_as(basic.as_ref(), &realm.into(), None)?
    };
    match response.status.as_u16() {
        200 => {}
        400 | 401 | 403 => return Err(failure(response, refusal(reference))),
        _ => {
            let reason = format!("the registry's server for tokens answers {}", response.status);
            return Err(failure(response, reason));
        }
    }
    let grant = serde_json::from_slice::<Grant>(&response.short_body()).ok();
    let token = grant.and_then(|it| it.token.or(it.access_token));
    token
        .map(|token| Authorization::bearer(&token))
        .ok_or_else(|| Failure::Permanent("the registry's server for tokens gives none".into()))
}

/// Adds the registry's own message to `reason`. Only that tells of a quota, or of terms to accept.
pub(super) fn failure(mut response: Response, reason: String) -> Failure {
    let body: Value = serde_json::from_slice(&response.short_body()).unwrap_or_default();
    // The distribution API has the first form, and Docker's server for tokens the second.
    let message = body["errors"][0]["message"].as_str().or(body["details"].as_str());
    response.failure(match message {
        Some(message) => format!("{reason} (it says: {})", headline(message)),
        None => reason,
    })
}

/// Why a registry that answers 401 or 403 most likely does so.
pub(super) fn refusal(reference: &Reference) -> String {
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
) -> Result<Option<DockerCredential>, Failure> {
    for (file, keys) in credential_files(variables, reference).filter(|(file, _)| file.exists()) {
        // A helper's own output is not repeated, since it may hold the secret.
        let unusable = |why: &str| Failure::Permanent(format!("{} {why}", file.display()));
        let text =
            Source::Live.read(&file).map_err(|why| unusable(&format!("cannot be read: {why}")))?;
        for key in keys {
            match docker_credential::get_credential_from_reader(&text[..], &key) {
                Ok(credentials) => return Ok(Some(credentials)),
                Err(CredentialRetrievalError::NoCredentialConfigured) => {}
                Err(CredentialRetrievalError::HelperFailure { stdout, .. })
                    if stdout.contains("not found") => {}
                Err(
                    CredentialRetrievalError::HelperFailure { .. }
                    | CredentialRetrievalError::HelperCommunicationError
                    | CredentialRetrievalError::MalformedHelperResponse,
                ) => {
                    return Err(unusable(
                        "names a credential helper that is not on PATH, or fails",
                    ));
                }
                Err(_) => return Err(unusable("is not a file that `docker login` wrote")),
            }
        }
    }
    Ok(None)
}

/// Each file in which credentials may be stored, with the keys that they may have there.
fn credential_files(
    variables: &Variables,
    reference: &Reference,
) -> impl Iterator<Item = (PathBuf, Vec<String>)> {
    let docker = vec![reference.servers().1.to_owned()];
    // Podman files them under the registry's short name, or under any path within it.
    let whole = format!("{}/{}", reference.registry, reference.repository);
    let shorter = |path: &&str| Some(whole[..path.rfind('/')?].as_ref());
    let podman = std::iter::successors(Some(whole.as_str()), shorter).map(str::to_owned);
    let podman: Vec<_> = podman.chain(docker.clone()).collect();

    let under = |name, rest| variables.path(name).map(|folder| folder.join(rest));
    let without_session =
        format!("/run/containers/{}/auth.json", rustix::process::getuid().as_raw());
    let files = [
        (variables.path("REGISTRY_AUTH_FILE").map(PathBuf::from), podman.clone()),
        (under("DOCKER_CONFIG", "config.json").or(under("HOME", ".docker/config.json")), docker),
        (
            under("XDG_RUNTIME_DIR", "containers/auth.json").or(Some(without_session.into())),
            podman.clone(),
        ),
        (
            under("XDG_CONFIG_HOME", "containers/auth.json")
                .or(under("HOME", ".config/containers/auth.json")),
            podman,
        ),
    ];
    files.into_iter().filter_map(|(file, keys)| Some((file?, keys)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn docker_hubs_credentials_are_found_under_each_tools_name_for_it() {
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
