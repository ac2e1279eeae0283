//! Collects the credentials that the installer would use for indexes, so that downloads can too.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::config::repositories_from_variables;
use crate::error::{AtPath, Error, Result};
use crate::packaging::project::pins::expand_variables;
use crate::packaging::summaries::UrlOrPath;
use crate::packaging::{IndexArgs, LockFile, PipSettings, Repository, UvSettings};
use crate::safe_url::{SafeUrl, find_urls};
use crate::source::remote::{Authorization, Credentials};
use crate::source::{Source, Variables};

/// The file that `uv auth login` writes.
#[derive(Deserialize)]
struct CredentialsFile {
    #[serde(default)]
    credential: Vec<StoredCredential>,
}

#[derive(Deserialize)]
struct StoredCredential {
    service: SafeUrl,
    username: Option<String>,
    password: Option<String>,
    token: Option<String>,
}

/// Collects credentials from netrc, the settings of pip and uv, and the URLs in `file` and `specs`.
/// `prefix` is the environment's, and `specs` are requirements from the command line.
pub fn credentials(
    file: Option<&LockFile>,
    prefix: Option<&Path>,
    indexes: &IndexArgs,
    specs: &[String],
) -> Result<Credentials> {
    let variables: Variables = std::env::vars_os().collect();
    let mut credentials = Credentials::from_netrc()?;
    let texts = file.into_iter().flat_map(LockFile::contents);
    let texts =
        texts.map(|(_, bytes)| expand_variables(&encoding_rs::UTF_8.decode(bytes).0, &variables));
    for text in specs.iter().cloned().chain(texts) {
        find_urls(&text).for_each(|url| credentials.add_from(&url));
    }
    let folder = file.map_or(".".as_ref(), LockFile::folder);
    let workspace = file.and_then(|file| file.workspace.as_ref());
    let repositories = [
        indexes.repositories().cloned().collect(),
        repositories_from_variables(&variables)?,
        UvSettings::for_pip_commands(&variables, folder)?.repositories()?,
        workspace.iter().flat_map(|workspace| workspace.indexes()).collect(),
        PipSettings::read(&variables, prefix)?.repositories()?,
    ];
    for repository in repositories.iter().flatten() {
        add_repository(&mut credentials, repository, &variables);
    }
    for stored in read_uv_credentials(&variables)? {
        let StoredCredential { service, username, password, token } = stored;
        let bearer = token.as_deref().map(Authorization::bearer);
        credentials.add(service, bearer.unwrap_or_else(|| basic_auth(username, password)));
    }
    Ok(credentials)
}

/// Adds the credentials of an index, from `UV_INDEX_<NAME>_*` variables and from its URL.
fn add_repository(credentials: &mut Credentials, repository: &Repository, variables: &Variables) {
    let UrlOrPath::Url(url) = &repository.location else { return };
    if let Some(name) = repository.name() {
        let name = name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let [user, password] =
            ["USERNAME", "PASSWORD"].map(|part| variables.text(&format!("UV_INDEX_{name}_{part}")));
        if user.is_some() || password.is_some() {
            credentials.add(url.clone(), basic_auth(user, password));
        }
    }
    credentials.add_from(url);
}

fn basic_auth(username: Option<String>, password: Option<String>) -> Authorization {
    Authorization::basic(&username.unwrap_or_default(), &password.unwrap_or_default())
}

fn read_uv_credentials(variables: &Variables) -> Result<Vec<StoredCredential>> {
    let env_path = |name, rest| variables.path(name).map(|folder| folder.join(rest));
    let folder = (variables.path("UV_CREDENTIALS_DIR").map(PathBuf::from))
        .or(env_path("XDG_DATA_HOME", "uv/credentials"))
        .or(env_path("HOME", ".local/share/uv/credentials"));
    let Some(file) = folder.map(|it| it.join("credentials.toml")).filter(|it| it.exists()) else {
        return Ok(Vec::new());
    };
    // The parser's message may quote a password.
    let store: CredentialsFile = toml::from_str(&Source::Live.read_text(&file).at(&file)?)
        .map_err(|_| Error::invalid(&file, "not a file that `uv auth login` wrote"))?;
    Ok(store.credential)
}
