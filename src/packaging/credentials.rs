//! The credentials with which the installer reaches the user's indexes, which downloads need too.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::file::LockFile;
use super::indexes::Indexes;
use super::pins::expand_variables;
use super::pip_settings::PipSettings;
use super::repository::Repository;
use super::sources::repositories_in;
use super::uv_settings::UvSettings;
use crate::error::{AtPath, Error, Result};
use crate::packaging::summaries::Place;
use crate::safe_url::{SafeUrl, urls_in};
use crate::source::remote::{Authorization, Credentials};
use crate::source::{Source, Variables};

/// The file that `uv auth login` writes.
#[derive(Deserialize)]
struct Store {
    #[serde(default)]
    credential: Vec<Stored>,
}

#[derive(Deserialize)]
struct Stored {
    service: SafeUrl,
    username: Option<String>,
    password: Option<String>,
    token: Option<String>,
}

/// `prefix` is that of the environment, and `specs` are requirements from the command line.
pub fn credentials(
    file: Option<&LockFile>,
    prefix: Option<&Path>,
    indexes: &Indexes,
    specs: &[String],
) -> Result<Credentials> {
    let variables: Variables = std::env::vars_os().collect();
    let mut credentials = Credentials::from_netrc()?;
    let texts = file.into_iter().flat_map(LockFile::contents);
    let texts =
        texts.map(|(_, bytes)| expand_variables(&encoding_rs::UTF_8.decode(bytes).0, &variables));
    for text in specs.iter().cloned().chain(texts) {
        urls_in(&text).for_each(|url| credentials.add_from(&url));
    }
    let folder = file.map_or(".".as_ref(), LockFile::folder);
    let workspace = file.and_then(|file| file.workspace.as_ref());
    let repositories = [
        indexes.repositories().cloned().collect(),
        repositories_in(&variables)?,
        UvSettings::for_pip_commands(&variables, folder)?.repositories()?,
        workspace.iter().flat_map(|workspace| workspace.indexes()).collect(),
        PipSettings::read(&variables, prefix)?.repositories()?,
    ];
    for repository in repositories.iter().flatten() {
        add_repository(&mut credentials, repository, &variables);
    }
    for Stored { service, username, password, token } in stored_by_uv(&variables)? {
        let basic =
            || Authorization::basic(&username.unwrap_or_default(), &password.unwrap_or_default());
        credentials.add(service, token.as_deref().map_or_else(basic, Authorization::bearer));
    }
    Ok(credentials)
}

/// An index that has a name may have its credentials in variables of that name.
fn add_repository(credentials: &mut Credentials, repository: &Repository, variables: &Variables) {
    let Place::Url(url) = &repository.place else { return };
    if let Some(name) = repository.name() {
        let name = name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let [user, password] =
            ["USERNAME", "PASSWORD"].map(|part| variables.text(&format!("UV_INDEX_{name}_{part}")));
        if user.is_some() || password.is_some() {
            let basic =
                Authorization::basic(&user.unwrap_or_default(), &password.unwrap_or_default());
            credentials.add(url.clone(), basic);
        }
    }
    credentials.add_from(url);
}

fn stored_by_uv(variables: &Variables) -> Result<Vec<Stored>> {
    let under = |name, rest| variables.path(name).map(|folder| folder.join(rest));
    let folder = (variables.path("UV_CREDENTIALS_DIR").map(PathBuf::from))
        .or(under("XDG_DATA_HOME", "uv/credentials"))
        .or(under("HOME", ".local/share/uv/credentials"));
    let Some(file) = folder.map(|it| it.join("credentials.toml")).filter(|it| it.exists()) else {
        return Ok(Vec::new());
    };
    // The parser's message may quote a password.
    let store: Store = toml::from_str(&Source::Live.read_text(&file).at(&file)?)
        .map_err(|_| Error::invalid(&file, "it is not a file that `uv auth login` wrote"))?;
    Ok(store.credential)
}
