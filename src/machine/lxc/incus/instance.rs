//! Represents an Incus or LXD container's settings and devices, including any from its profiles.

use std::collections::BTreeMap;

use super::selection::GpuSelection;
use crate::machine::host::DeviceNumbers;
use crate::machine::lxc::syntax::is_true;

#[derive(Debug)]
pub struct Instance {
    pub manager: Manager,
    /// `None` for the output of `config show`, which has neither the name nor the project.
    pub name: Option<String>,
    pub project: Option<String>,
    pub profiles: Vec<String>,
    pub expansion: ProfileExpansion,
    pub settings: BTreeMap<String, InstanceSetting>,
    pub devices: Vec<InstanceDevice>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Manager {
    Incus,
    Lxd,
    /// The LXD snap, which bundles its own LXC and its own copy of NVIDIA's tools.
    LxdSnap,
}

/// Whether the file includes the settings and devices that the profiles add.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProfileExpansion {
    /// The file has the expanded keys, or the instance has no profiles.
    Complete,
    /// Nothing suggests otherwise. `config show` prints the same keys with or without `--expanded`.
    Presumed,
    /// The file is not expanded, and `sign` describes the evidence.
    Incomplete { sign: &'static str },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SettingOrigin {
    Instance,
    Profile,
    Unknown,
}

#[derive(Debug)]
pub struct InstanceSetting {
    pub value: String,
    pub line: usize,
    pub origin: SettingOrigin,
}

#[derive(Debug)]
pub struct InstanceDevice {
    pub name: String,
    pub line: usize,
    pub origin: SettingOrigin,
    pub options: BTreeMap<String, String>,
    /// The selected cards, if this is a `gpu` device.
    pub selection: Option<GpuSelection>,
}

impl Instance {
    pub fn setting(&self, key: &str) -> Option<&InstanceSetting> {
        self.settings.get(key).filter(|setting| !setting.value.is_empty())
    }

    pub fn is_enabled(&self, key: &str) -> bool {
        self.setting(key).is_some_and(|setting| is_true(&setting.value))
    }
}

impl Manager {
    pub fn name(self) -> &'static str {
        if self == Self::Incus { "Incus" } else { "LXD" }
    }

    pub fn client(self) -> &'static str {
        if self == Self::Incus { "incus" } else { "lxc" }
    }
}

impl InstanceDevice {
    pub fn option(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn kind(&self) -> &str {
        self.option("type").unwrap_or_default()
    }

    pub fn is_required(&self) -> bool {
        self.option("required").is_none_or(is_true) && !self.option("optional").is_some_and(is_true)
    }

    /// Returns the explicit numbers to create the node with, regardless of the host's node.
    pub fn numbers(&self) -> Option<DeviceNumbers> {
        let number = |key| self.option(key)?.parse().ok();
        Some(DeviceNumbers { major: number("major")?, minor: number("minor")? })
    }
}
