//! Parses an image reference as `docker pull` does.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

const DOCKER_HUB: &str = "docker.io";

/// Matches `REPOSITORY[:TAG][@DIGEST]`.
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    let part = "[a-z0-9]+(?:[._-]+[a-z0-9]+)*";
    let tag = "[[:word:]][[:word:].-]{0,127}";
    let digest = "sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}";
    let pattern = format!("^({part}(?:/{part})*)(?::({tag}))?(?:@({digest}))?$");
    Regex::new(&pattern).expect("the pattern is valid")
});

#[derive(Debug)]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    /// The digest if the reference has one, and otherwise the tag.
    pub version: String,
}

impl Reference {
    pub fn parse(text: &str) -> Option<Self> {
        let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let (registry, name) =
            text.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((DOCKER_HUB, text));
        let registry = if registry == "index.docker.io" { DOCKER_HUB } else { registry };
        let found = NAME.captures(name).filter(|_| !registry.contains(['@', '?', '#']))?;
        let official =
            if registry == DOCKER_HUB && !found[1].contains('/') { "library/" } else { "" };
        Some(Self {
            registry: registry.to_owned(),
            repository: format!("{official}{}", &found[1]),
            version: found.get(3).or(found.get(2)).map_or("latest", |it| it.as_str()).to_owned(),
        })
    }

    /// Returns the API's host, and the key under which `docker login` stores the credentials.
    pub(super) fn servers(&self) -> (&str, &str) {
        match self.registry.as_str() {
            DOCKER_HUB => ("registry-1.docker.io", "https://index.docker.io/v1/"),
            other => (other, other),
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sign = if self.version.contains(':') { '@' } else { ':' };
        write!(f, "{}/{}{sign}{}", self.registry, self.repository, self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_short_names_like_docker() {
        let digest = format!("sha256:{}", "a".repeat(64));
        let rows = [
            ("ubuntu".to_owned(), "docker.io/library/ubuntu:latest".to_owned()),
            ("vllm/vllm-openai:v0.16.0".into(), "docker.io/vllm/vllm-openai:v0.16.0".into()),
            ("localhost:5000/app".into(), "localhost:5000/app:latest".into()),
            (format!("example.com/a/b:v1@{digest}"), format!("example.com/a/b@{digest}")),
        ];
        for (text, whole) in rows {
            assert_eq!(Reference::parse(&text).unwrap().to_string(), whole);
        }
        for wrong in ["", "App", "example.com/../a", "a@sha256:00", "me:secret@example.com/a"] {
            assert!(Reference::parse(wrong).is_none(), "{wrong}");
        }
    }
}
