//! CDI specs, which tell a container engine what to hand over. It trusts them without looking.

use std::path::Path;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::source::{Source, paths};

/// Of two specs that define one device, that in the later folder wins.
const FOLDERS: [&str; 2] = ["/etc/cdi", "/var/run/cdi"];

/// A node whose major a spec has recorded.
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
    /// Such as `nvidia.com/gpu=all`.
    pub devices: Vec<String>,
    /// The libcuda that it mounts.
    pub libcuda: Option<String>,
    /// The files that it mounts and the host does not have.
    pub missing_files: Vec<String>,
    /// Why it could not be read.
    pub error: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Document {
    kind: String,
    devices: Vec<Device>,
    container_edits: Edits,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Device {
    name: String,
    container_edits: Edits,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Edits {
    device_nodes: Vec<DeviceNode>,
    mounts: Vec<Mount>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeviceNode {
    path: String,
    /// The engine looks up a major of 0 afresh.
    major: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    host_path: String,
}

/// NVIDIA's specs, the weakest first, and the majors in them.
pub(super) fn read(source: &Source) -> (Vec<CdiSpec>, Vec<CdiNode>) {
    let (mut specs, mut nodes) = (Vec::new(), Vec::new());
    let places = FOLDERS.into_iter().cartesian_product(["*.yaml", "*.json"]);
    for file in places.flat_map(|(folder, pattern)| source.glob(folder, pattern)) {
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
    /// JSON is YAML too.
    fn read(source: &Source, file: &Path) -> Result<Self, String> {
        let text = source.read_text(file).map_err(|error| error.to_string())?;
        serde_saphyr::from_str(&text).map_err(|error| error.without_snippet().to_string())
    }

    fn edits(&self) -> impl Iterator<Item = &Edits> {
        self.devices.iter().map(|device| &device.container_edits).chain([&self.container_edits])
    }

    fn recorded_nodes(&self, spec: &str) -> Vec<CdiNode> {
        let nodes = self.edits().flat_map(|edits| &edits.device_nodes);
        nodes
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
        paths::folder_of(Path::new(&self.path))
    }
}
