//! One container's settings and devices, with its profiles' where those are known.

use std::collections::BTreeMap;

use super::selection::Selection;
use crate::machine::host::Numbers;

#[derive(Debug)]
pub struct Instance {
    pub manager: Manager,
    /// `config show` prints neither the name nor the project.
    pub name: Option<String>,
    pub project: Option<String>,
    pub profiles: Vec<String>,
    pub expansion: Expansion,
    pub settings: BTreeMap<String, Setting>,
    pub devices: Vec<Device>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Manager {
    Incus,
    Lxd,
    /// It brings its own LXC and its own copy of NVIDIA's tools.
    LxdSnap,
}

/// Whether what the profiles add is in the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expansion {
    Complete,
    /// `config show` prints the same keys with `--expanded` as without, and nothing is amiss.
    Presumed,
    Lacking {
        sign: &'static str,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Own,
    Profile,
    Unknown,
}

#[derive(Debug)]
pub struct Setting {
    pub value: String,
    pub line: usize,
    pub origin: Origin,
}

#[derive(Debug)]
pub struct Device {
    pub name: String,
    pub line: usize,
    pub origin: Origin,
    pub options: BTreeMap<String, String>,
    /// For a `gpu` device.
    pub selection: Option<Selection>,
}

impl Instance {
    pub fn setting(&self, key: &str) -> Option<&Setting> {
        self.settings.get(key).filter(|setting| !setting.value.is_empty())
    }

    pub fn is_on(&self, key: &str) -> bool {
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

impl Device {
    pub fn option(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn kind(&self) -> &str {
        self.option("type").unwrap_or_default()
    }

    pub fn is_required(&self) -> bool {
        self.option("required").is_none_or(is_true) && !self.option("optional").is_some_and(is_true)
    }

    /// Those with which its node is made, whatever the host's node has.
    pub fn numbers(&self) -> Option<Numbers> {
        let number = |key| self.option(key)?.parse().ok();
        Some(Numbers { major: number("major")?, minor: number("minor")? })
    }
}

fn is_true(value: &str) -> bool {
    ["true", "1", "yes", "on"].contains(&value.to_lowercase().as_str())
}
