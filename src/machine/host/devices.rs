//! Character devices: the majors that the kernel has handed out, and the nodes in `/dev`.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::mounts::{MountSource, Mounts};
use crate::machine::probes::{Probed, nodes};
use crate::source::{Kind, Source, paths};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Devices {
    pub majors: Majors,
    /// `None` for a root folder that has no `/dev`.
    pub nodes: Option<Vec<Node>>,
}

/// The character devices of `/proc/devices`. Several names may share a major.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Majors(Vec<(u32, String)>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub path: String,
    /// `None` for something that is not a character device.
    pub numbers: Option<Numbers>,
    pub permissions: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mounted_from: Option<MountSource>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Numbers {
    pub major: u32,
    pub minor: u32,
}

impl Devices {
    /// The major of the GPUs and the control node, which alone is fixed.
    pub const GPU_MAJOR: u32 = 195;

    pub const CONTROL: &str = "/dev/nvidiactl";
    pub const UVM: &str = "/dev/nvidia-uvm";
    pub const UVM_TOOLS: &str = "/dev/nvidia-uvm-tools";
    pub const WSL: &str = "/dev/dxg";
    pub const JETSON: &str = "/dev/nvmap";

    pub fn read(source: &Source) -> Self {
        let patterns = ["nvidia*", "nvidia-caps*/*", "dxg", "nvmap"];
        let found = patterns.iter().flat_map(|pattern| source.glob("/dev", pattern));
        let mounts = Mounts::read(source);
        let nodes = found.filter_map(|path| Node::read(source, &path, &mounts));
        Self {
            majors: Majors::parse(&source.read_text("/proc/devices").unwrap_or_default()),
            nodes: (!source.children("/dev").is_empty()).then(|| nodes.collect()),
        }
    }

    /// Leaves out a node with wrong numbers, which would open some other driver's device.
    pub(super) fn probe(&self, limit: Duration) -> Option<Probed<nodes::Answer>> {
        let is_safe = |node: &&Node| match node.path.as_str() {
            _ if node.numbers.is_none() => false,
            Self::WSL | Self::JETSON => true,
            path => Self::cuda_opens(path) && node.numbers == self.majors.numbers_of(path),
        };
        let safe = self.nodes.iter().flatten().filter(is_safe);
        let paths: Vec<_> = safe.map(|node| node.path.as_str()).collect();
        (!paths.is_empty()).then(|| nodes::ask(paths, limit))
    }

    pub fn node(&self, path: &str) -> Option<&Node> {
        self.nodes.iter().flatten().find(|node| node.path == path)
    }

    pub fn gpu_path(minor: u32) -> String {
        format!("/dev/nvidia{minor}")
    }

    /// The N of `/dev/nvidiaN`.
    pub fn gpu_minor(path: &str) -> Option<u32> {
        path.strip_prefix("/dev/nvidia")?.parse().ok()
    }

    pub fn cuda_opens(path: &str) -> bool {
        path == Self::CONTROL || path == Self::UVM || Self::gpu_minor(path).is_some()
    }
}

impl Node {
    fn read(source: &Source, path: &Path, mounts: &Mounts) -> Option<Self> {
        let found = source.metadata(path).ok().filter(|found| found.kind != Kind::Directory)?;
        let (major, minor) = found.device;
        Some(Self {
            path: paths::text(path),
            numbers: (found.kind == Kind::CharacterDevice).then_some(Numbers { major, minor }),
            permissions: found.permissions,
            mounted_from: mounts.source_of(&paths::text(path)),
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

    pub fn of(&self, name: &str) -> Option<u32> {
        self.0.iter().find(|(_, known)| known == name).map(|(major, _)| *major)
    }

    pub fn owner(&self, major: u32) -> Option<&str> {
        self.0.iter().find(|(known, _)| *known == major).map(|(_, name)| name.as_str())
    }

    /// Driver 545 split `nvidia-frontend` into three names on the same major.
    pub fn gpus(&self) -> Option<u32> {
        ["nvidia", "nvidiactl", "nvidia-frontend"].iter().find_map(|name| self.of(name))
    }

    pub fn uvm(&self) -> Option<u32> {
        self.of("nvidia-uvm")
    }

    /// NVIDIA's majors that follow the order in which modules were loaded.
    pub fn dynamic(&self) -> impl Iterator<Item = (u32, &str)> {
        let all = self.0.iter().map(|(major, name)| (*major, name.as_str()));
        all.filter(|(major, name)| name.starts_with("nvidia") && *major != Devices::GPU_MAJOR)
    }

    /// The numbers that one of NVIDIA's nodes must have, if its driver is loaded.
    pub fn numbers_of(&self, path: &str) -> Option<Numbers> {
        let numbered = |prefix| path.strip_prefix(prefix)?.parse().ok();
        let (major, minor) = match path {
            Devices::CONTROL => (self.gpus(), 255),
            "/dev/nvidia-modeset" => (self.gpus(), 254),
            Devices::UVM => (self.uvm(), 0),
            Devices::UVM_TOOLS => (self.uvm(), 1),
            "/dev/nvidia-nvlink" => (self.of("nvidia-nvlink"), 0),
            "/dev/nvidia-nvswitchctl" => (self.of("nvidia-nvswitch"), 255),
            _ => [
                ("/dev/nvidia", self.gpus()),
                ("/dev/nvidia-nvswitch", self.of("nvidia-nvswitch")),
                ("/dev/nvidia-caps/nvidia-cap", self.of("nvidia-caps")),
                ("/dev/nvidia-caps-imex-channels/channel", self.of("nvidia-caps-imex-channels")),
            ]
            .into_iter()
            .find_map(|(prefix, major)| Some((major, numbered(prefix)?)))?,
        };
        Some(Numbers { major: major?, minor })
    }
}

impl fmt::Display for Numbers {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.major, self.minor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_of_character_devices_count() {
        let majors = Majors::parse(
            "Character devices:\n195 nvidia-frontend\n238 nvidia-caps-imex-channels\n\
             237 nvidia-caps\n\nBlock devices:\n  8 nvidia-uvm\n",
        );
        let numbers = |path| majors.numbers_of(path).map(|numbers| numbers.to_string());
        assert_eq!(numbers("/dev/nvidia3").unwrap(), "195:3");
        assert_eq!(numbers("/dev/nvidia-caps/nvidia-cap2").unwrap(), "237:2");
        assert_eq!(numbers(Devices::UVM), None);
    }
}
