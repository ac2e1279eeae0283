//! Reads the configuration of the NVIDIA Container Toolkit, and detects a rootful Docker daemon.

use serde::{Deserialize, Serialize};

use crate::source::Source;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerToolkit {
    /// Whether the toolkit leaves the container's device cgroup alone, as rootless engines
    /// need.
    pub no_cgroups: bool,
    /// The runtime's mode, such as `auto`, `legacy` or `cdi`.
    pub mode: Option<String>,
    /// Whether a Docker daemon runs as the machine's real root, and so filters devices.
    pub has_rootful_docker: bool,
    /// The error from reading or parsing the configuration.
    pub error: Option<String>,
}

impl ContainerToolkit {
    pub const CONFIG: &str = "/etc/nvidia-container-runtime/config.toml";

    pub(super) fn read(source: &Source) -> Option<Self> {
        source.exists(Self::CONFIG).then(|| match read_config(source) {
            Ok(config) => {
                let value = |section: &str, key: &str| config.get(section)?.get(key);
                let no_cgroups = value("nvidia-container-cli", "no-cgroups");
                let mode = value("nvidia-container-runtime", "mode");
                Self {
                    no_cgroups: no_cgroups.and_then(toml::Value::as_bool) == Some(true),
                    mode: mode.and_then(toml::Value::as_str).map(str::to_owned),
                    has_rootful_docker: has_rootful_docker(source),
                    error: None,
                }
            }
            Err(error) => Self { error: Some(error), ..Self::default() },
        })
    }
}

fn read_config(source: &Source) -> Result<toml::Table, String> {
    let text = source.read_text(ContainerToolkit::CONFIG).map_err(|error| error.to_string())?;
    text.parse().map_err(|error: toml::de::Error| error.message().to_owned())
}

/// Returns whether Docker runs as the real root. A rootless daemon keeps its files under
/// `/run/user`, and root in an unprivileged container is not the machine's root.
fn has_rootful_docker(source: &Source) -> bool {
    let ids = source.read_value("/proc/self/uid_map");
    let is_real_root = ids.is_none_or(|ids| ids.split_whitespace().eq(["0", "0", "4294967295"]));
    let files =
        ["/run/docker.pid", "/run/docker.sock", "/var/run/docker.pid", "/var/run/docker.sock"];
    // podman-docker replaces the socket with a symlink to Podman's socket.
    let is_docker = |path: &str| source.exists(path) && source.read_link(path.as_ref()).is_none();
    is_real_root && files.into_iter().any(is_docker)
}
