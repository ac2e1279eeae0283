//! Reads Container Device Interface (CDI) specs, which list the nodes and files that a container
//! engine passes to a container. The engine does not check that a spec is up to date.

use std::path::Path;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::source::{Source, paths};

/// If two specs define the same device, the spec in the later folder wins.
const FOLDERS: [&str; 2] = ["/etc/cdi", "/var/run/cdi"];

/// A device node whose major number is hard-coded in a spec.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CdiNode {
    pub spec: String,
    pub path: String,
    pub major: u32,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CdiSpec {
    pub path: String,
    /// The qualified device names, such as `nvidia.com/gpu=all`.
    pub devices: Vec<String>,
    /// The host path of the libcuda that the spec mounts.
    pub libcuda: Option<String>,
    /// The files that the spec mounts but the host does not have.
    pub missing_files: Vec<String>,
    /// The error from reading or parsing the spec.
    pub error: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Document {
    kind: String,
    devices: Vec<DeviceSpec>,
    container_edits: ContainerEdits,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceSpec {
    name: String,
    container_edits: ContainerEdits,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerEdits {
    device_nodes: Vec<NodeSpec>,
    mounts: Vec<MountSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    path: String,
    /// If this is 0, the engine looks up the current major on the host.
    major: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MountSpec {
    host_path: String,
}

/// Returns NVIDIA's specs, lowest precedence first, and the nodes whose majors they hard-code.
pub(super) fn read(source: &Source) -> (Vec<CdiSpec>, Vec<CdiNode>) {
    let (mut specs, mut nodes) = (Vec::new(), Vec::new());
    let globs = FOLDERS.into_iter().cartesian_product(["*.yaml", "*.json"]);
    for file in globs.flat_map(|(folder, pattern)| source.glob(folder, pattern)) {
        let path = paths::text(&file);
        match Document::read(source, &file) {
            Ok(document) if document.kind.is_empty() || document.kind.contains("nvidia.com/") => {
                nodes.extend(document.recorded_nodes(&path));
                specs.push(document.into_spec(path, source));
            }
            Ok(_) => {}
            Err(error) => specs.push(CdiSpec { path, error: Some(error), ..CdiSpec::default() }),
        }
    }
    (specs, nodes)
}

impl Document {
    /// Reads a YAML or JSON spec. The YAML parser accepts both.
    fn read(source: &Source, file: &Path) -> Result<Self, String> {
        let text = source.read_text(file).map_err(|error| error.to_string())?;
        serde_saphyr::from_str(&text).map_err(|error| error.without_snippet().to_string())
    }

    fn edits(&self) -> impl Iterator<Item = &ContainerEdits> {
        self.devices.iter().map(|device| &device.container_edits).chain([&self.container_edits])
    }

    fn recorded_nodes(&self, spec: &str) -> Vec<CdiNode> {
        self.edits()
            .flat_map(|edits| &edits.device_nodes)
            .filter(|node| node.major != 0 && node.path.starts_with("/dev/nvidia"))
            .map(|node| CdiNode { spec: spec.into(), path: node.path.clone(), major: node.major })
            .unique()
            .collect()
    }

    fn into_spec(self, path: String, source: &Source) -> CdiSpec {
        let mounts = self.edits().flat_map(|edits| &edits.mounts);
        let files = mounts.map(|mount| &mount.host_path).filter(|file| file.starts_with('/'));
        let files = files.unique().collect_vec();
        CdiSpec {
            path,
            devices: self.devices.iter().map(|it| format!("{}={}", self.kind, it.name)).collect(),
            libcuda: files.iter().copied().find(|file| file.contains("/libcuda.so.")).cloned(),
            missing_files: files.into_iter().filter(|file| !source.exists(file)).cloned().collect(),
            error: None,
        }
    }
}

impl CdiSpec {
    pub fn folder(&self) -> &Path {
        paths::parent(Path::new(&self.path))
    }
}
