//! The operating system and CPU architecture that an image is built for.

use std::fmt;

use serde::Deserialize;

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(super) struct OciPlatform {
    pub os: String,
    architecture: String,
    variant: Option<String>,
}

impl OciPlatform {
    /// Parses `linux/amd64`, `x86_64` or `amd64/v3`. The architecture defaults to this machine's.
    pub fn parse(text: &str) -> Self {
        let text = text.trim().to_lowercase();
        let mut parts = text.split('/').map(str::to_owned).peekable();
        let os = parts.next_if(|it| ["linux", "windows", "darwin"].contains(&it.as_str()));
        let architecture = parts.next().unwrap_or(std::env::consts::ARCH.into());
        Self { os: os.unwrap_or("linux".into()), architecture, variant: parts.next() }
    }

    /// Returns the architecture's OCI name.
    pub fn architecture(&self) -> &str {
        match self.architecture.as_str() {
            "x86_64" | "x86-64" => "amd64",
            "aarch64" => "arm64",
            "powerpc64" => "ppc64le",
            other => other,
        }
    }

    /// Ranks an image for this platform against `wanted`: lower is better, and `None` means
    /// incompatible. A CPU also runs the earlier variants of its architecture.
    pub fn distance_from(&self, wanted: &Self) -> Option<u32> {
        let distance = match wanted.variant {
            Some(_) => wanted.level().checked_sub(self.level())?,
            None => self.level(),
        };
        (self.os == wanted.os && self.architecture() == wanted.architecture()).then_some(distance)
    }

    fn level(&self) -> u32 {
        let major = |it: &str| it.trim_start_matches('v').split('.').next()?.parse().ok();
        let default = if self.architecture() == "arm64" { 8 } else { 1 };
        self.variant.as_deref().and_then(major).unwrap_or(default)
    }
}

impl fmt::Display for OciPlatform {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture())?;
        let variant = self.variant.as_ref().filter(|it| !it.is_empty());
        variant.map_or(Ok(()), |variant| write!(f, "/{variant}"))
    }
}
