//! Reads the major numbers in `/proc/devices` and NVIDIA's device nodes in `/dev`.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::mounts::{MountSource, Mounts};
use crate::machine::probes::{Probed, nodes};
use crate::source::{FileKind, Source, paths};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Devices {
    pub majors: Majors,
    /// `None` for a root folder that has no `/dev`.
    pub nodes: Option<Vec<DeviceNode>>,
}

/// The character devices of `/proc/devices`. Several names may share a major.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Majors(Vec<(u32, String)>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceNode {
    pub path: String,
    /// `None` if the file is not a character device.
    pub numbers: Option<DeviceNumbers>,
    pub permissions: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mounted_from: Option<MountSource>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DeviceNumbers {
    pub major: u32,
    pub minor: u32,
}

impl Devices {
    /// The major of the GPU nodes and the control node. NVIDIA's other majors are dynamic.
    pub const GPU_MAJOR: u32 = 195;

    pub const CONTROL: &str = "/dev/nvidiactl";
    pub const UVM: &str = "/dev/nvidia-uvm";
    pub const UVM_TOOLS: &str = "/dev/nvidia-uvm-tools";
    pub const WSL: &str = "/dev/dxg";
    pub const JETSON: &str = "/dev/nvmap";

    pub fn read(source: &Source) -> Self {
        let patterns = ["nvidia*", "nvidia-caps*/*", "dxg", "nvmap"];
        let paths = patterns.iter().flat_map(|pattern| source.glob("/dev", pattern));
        let mounts = Mounts::read(source);
        let nodes = paths.filter_map(|path| DeviceNode::read(source, &path, &mounts));
        Self {
            majors: Majors::parse(&source.read_text("/proc/devices").unwrap_or_default()),
            nodes: (!source.children("/dev").is_empty()).then(|| nodes.collect()),
        }
    }

    /// Tries to open the nodes that CUDA needs. Skips nodes with wrong numbers, because opening one
    /// would open another driver's device.
    pub(super) fn probe(&self, timeout: Duration) -> Option<Probed<nodes::Answer>> {
        let is_safe = |node: &&DeviceNode| match node.path.as_str() {
            _ if node.numbers.is_none() => false,
            Self::WSL | Self::JETSON => true,
            path => {
                Self::is_required_by_cuda(path)
                    && node.numbers == self.majors.expected_numbers(path)
            }
        };
        let safe_nodes = self.nodes.iter().flatten().filter(is_safe);
        let paths: Vec<_> = safe_nodes.map(|node| node.path.as_str()).collect();
        (!paths.is_empty()).then(|| nodes::ask(paths, timeout))
    }

    pub fn node(&self, path: &str) -> Option<&DeviceNode> {
        self.nodes.iter().flatten().find(|node| node.path == path)
    }

    pub fn gpu_path(minor: u32) -> String {
        format!("/dev/nvidia{minor}")
    }

    /// Returns the N of `/dev/nvidiaN`.
    pub fn gpu_minor(path: &str) -> Option<u32> {
        path.strip_prefix("/dev/nvidia")?.parse().ok()
    }

    pub fn is_required_by_cuda(path: &str) -> bool {
        path == Self::CONTROL || path == Self::UVM || Self::gpu_minor(path).is_some()
    }
}

impl DeviceNode {
    fn read(source: &Source, path: &Path, mounts: &Mounts) -> Option<Self> {
        let metadata =
            source.metadata(path).ok().filter(|file| file.kind != FileKind::Directory)?;
        let (major, minor) = metadata.device;
        Some(Self {
            path: paths::text(path),
            numbers: (metadata.kind == FileKind::CharacterDevice)
                .then_some(DeviceNumbers { major, minor }),
            permissions: metadata.permissions,
            mounted_from: mounts.bind_source(&paths::text(path)),
        })
    }
}

impl Majors {
    pub fn parse(text: &str) -> Self {
        let lines = text.lines().take_while(|line| !line.starts_with("Block devices"));
        let pairs = lines.filter_map(|line| line.trim().split_once(' '));
        Self(pairs.filter_map(|(major, name)| Some((major.parse().ok()?, name.into()))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn by_name(&self, name: &str) -> Option<u32> {
        self.0.iter().find(|(_, driver)| driver == name).map(|(major, _)| *major)
    }

    pub fn driver_name(&self, major: u32) -> Option<&str> {
        self.0.iter().find(|(number, _)| *number == major).map(|(_, name)| name.as_str())
    }

    /// Returns the GPU nodes' major. Driver 545 split `nvidia-frontend` into three names.
    pub fn gpus(&self) -> Option<u32> {
        ["nvidia", "nvidiactl", "nvidia-frontend"].iter().find_map(|name| self.by_name(name))
    }

    pub fn uvm(&self) -> Option<u32> {
        self.by_name("nvidia-uvm")
    }

    /// Returns NVIDIA's dynamic majors, which depend on the order in which modules were loaded.
    pub fn dynamic(&self) -> impl Iterator<Item = (u32, &str)> {
        let all = self.0.iter().map(|(major, name)| (*major, name.as_str()));
        all.filter(|(major, name)| name.starts_with("nvidia") && *major != Devices::GPU_MAJOR)
    }

    /// Returns the numbers that NVIDIA's node at `path` must have, if its driver is loaded.
    pub fn expected_numbers(&self, path: &str) -> Option<DeviceNumbers> {
        let minor_after = |prefix| path.strip_prefix(prefix)?.parse().ok();
        let (major, minor) = match path {
            Devices::CONTROL => (self.gpus(), 255),
            "/dev/nvidia-modeset" => (self.gpus(), 254),
            Devices::UVM => (self.uvm(), 0),
            Devices::UVM_TOOLS => (self.uvm(), 1),
            "/dev/nvidia-nvlink" => (self.by_name("nvidia-nvlink"), 0),
            "/dev/nvidia-nvswitchctl" => (self.by_name("nvidia-nvswitch"), 255),
            _ => [
                ("/dev/nvidia", self.gpus()),
                ("/dev/nvidia-nvswitch", self.by_name("nvidia-nvswitch")),
                ("/dev/nvidia-caps/nvidia-cap", self.by_name("nvidia-caps")),
                (
                    "/dev/nvidia-caps-imex-channels/channel",
                    self.by_name("nvidia-caps-imex-channels"),
                ),
            ]
            .into_iter()
            .find_map(|(prefix, major)| Some((major, minor_after(prefix)?)))?,
        };
        Some(DeviceNumbers { major: major?, minor })
    }
}

impl fmt::Display for DeviceNumbers {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.major, self.minor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_only_exact_character_device_names() {
        let majors = Majors::parse(
            "Character devices:\n195 nvidia-frontend\n238 nvidia-caps-imex-channels\n\
             237 nvidia-caps\n\nBlock devices:\n  8 nvidia-uvm\n",
        );
        let numbers = |path| majors.expected_numbers(path).map(|numbers| numbers.to_string());
        assert_eq!(numbers("/dev/nvidia3").unwrap(), "195:3");
        assert_eq!(numbers("/dev/nvidia-caps/nvidia-cap2").unwrap(), "237:2");
        assert_eq!(numbers(Devices::UVM), None);
    }
}
