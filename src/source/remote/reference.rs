//! An image's name, as `docker pull` reads it.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

const DOCKER_HUB: &str = "docker.io";

static NAME: LazyLock<Regex> = LazyLock::new(|| {
    let part = "[a-z0-9]+(?:[._-]+[a-z0-9]+)*";
    Regex::new(&format!(r"^({part}(?:/{part})*)(?::(\w[\w.-]{{0,127}}))?(?:@(sha256:[0-9a-f]{{64}}|sha512:[0-9a-f]{{128}}))?$")).expect("the pattern is valid")
});

#[derive(Debug)]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    /// A digest, or else a tag.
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

    /// Where its API is, and the name under which `docker login` files its password.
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
    fn short_names_are_completed_as_docker_does() {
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
