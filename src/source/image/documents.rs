//! Serde types for the JSON documents of the OCI image specification and of `docker save`.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::platform::OciPlatform;

/// An index or a manifest.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Document {
    #[serde(deserialize_with = "null_as_default")]
    pub manifests: Vec<Descriptor>,
    pub config: Option<Descriptor>,
    #[serde(deserialize_with = "null_as_default")]
    pub layers: Vec<Descriptor>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Descriptor {
    pub digest: String,
    pub size: Option<u64>,
    pub media_type: String,
    pub platform: Option<OciPlatform>,
    #[serde(deserialize_with = "null_as_default")]
    pub annotations: HashMap<String, String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    #[serde(flatten)]
    pub platform: OciPlatform,
    #[serde(rename = "config", deserialize_with = "null_as_default")]
    pub settings: Settings,
    #[serde(deserialize_with = "null_as_default")]
    pub rootfs: Rootfs,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Settings {
    #[serde(deserialize_with = "null_as_default")]
    pub env: Vec<String>,
    #[serde(deserialize_with = "null_as_default")]
    pub working_dir: PathBuf,
    /// `USER[:GROUP]`, where each part is a name or an ID.
    #[serde(deserialize_with = "null_as_default")]
    pub user: String,
    #[serde(deserialize_with = "null_as_default")]
    pub entrypoint: Vec<String>,
    #[serde(deserialize_with = "null_as_default")]
    pub cmd: Vec<String>,
    #[serde(deserialize_with = "null_as_default")]
    pub volumes: std::collections::BTreeMap<PathBuf, serde::de::IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Rootfs {
    /// The digest of each layer once it is decompressed.
    #[serde(deserialize_with = "null_as_default")]
    pub diff_ids: Vec<String>,
}

/// An entry of the `manifest.json` that `docker save` writes.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct SavedImage {
    pub config: PathBuf,
    #[serde(default, deserialize_with = "null_as_default")]
    pub repo_tags: Vec<String>,
    #[serde(deserialize_with = "null_as_default")]
    pub layers: Vec<PathBuf>,
}

impl Descriptor {
    /// Returns whether this describes an image config, not a signature, chart or other artifact.
    pub fn is_image_config(&self) -> bool {
        let suffixes = ["image.config.v1+json", "container.image.v1+json"];
        self.media_type.is_empty() || suffixes.iter().any(|end| self.media_type.ends_with(end))
    }

    pub fn is_index(&self) -> bool {
        ["index.v1+json", "list.v2+json"].iter().any(|end| self.media_type.ends_with(end))
    }

    /// Returns whether this may describe a manifest or an index. An index can list any blob.
    pub fn may_be_manifest(&self) -> bool {
        self.media_type.is_empty() || self.is_index() || self.media_type.contains("manifest")
    }
}

/// Reads `null` as the default value, because Go writes an empty list or map as `null`.
fn null_as_default<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
