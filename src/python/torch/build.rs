//! Parses `torch/version.py` to identify a build of torch.

use serde::{Deserialize, Serialize};

use crate::version::Version;

/// The versions recorded in `torch/version.py`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TorchBuild {
    /// The value of `torch.__version__`, such as `2.9.1+cu128`.
    pub version: String,
    pub cuda: Option<Version>,
}

impl TorchBuild {
    pub fn parse(source: &str) -> Option<Self> {
        let value = |name: &str| {
            let line =
                source.lines().find(|line| line.split([' ', ':', '=']).next() == Some(name))?;
            line.split(['\'', '"']).nth(1)
        };
        let version = value("__version__")?.to_owned();
        Some(Self { version, cuda: value("cuda").and_then(Version::parse_prefix) })
    }

    /// Returns the version without its local part.
    pub fn release(&self) -> &str {
        public_version(&self.version)
    }
}

pub fn public_version(version: &str) -> &str {
    version.split('+').next().unwrap_or(version)
}
