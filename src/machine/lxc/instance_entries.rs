//! Derives the GPU-related LXC entries that Incus and LXD generate for an instance.

use std::path::Path;
use std::rc::Rc;

use itertools::Itertools;

use super::entry::{ConfigEntry, YamlOrigin};
use super::incus::{GpuSelection, Instance, InstanceDevice};
use super::mount::{DeviceMount, MountRoute};
use super::nvidia_hook::find_cards;
use super::syntax::ParsedLine;
use crate::machine::host::{Card, CgroupVersion, Devices, Pci};

/// The key of the placeholder entry for a device. The entry's value is the device's name.
const DEVICE: &str = "device";

impl Instance {
    /// Returns the entries in the order in which LXC receives them. `raw.lxc` comes after them.
    pub(super) fn entries(&self, file: &Path) -> Vec<ConfigEntry> {
        let file = Rc::from(file);
        let entry = |origin: &YamlOrigin, key: &str, value: &str| ConfigEntry {
            file: Rc::clone(&file),
            line: ParsedLine::implied(key, value),
            yaml_origin: Some(origin.clone()),
        };
        let find_origin = |key| {
            let setting = self.setting(key)?;
            Some(YamlOrigin { text: format!("{key}: {}", setting.value), line: setting.line })
        };
        let if_enabled = |key| find_origin(key).filter(|_| self.is_enabled(key));
        let mut entries = Vec::new();
        if let Some(privileged) = if_enabled("security.privileged") {
            for prefix in [CgroupVersion::V1, CgroupVersion::V2].map(CgroupVersion::lxc_prefix) {
                entries.push(entry(&privileged, &format!("{prefix}.deny"), "a"));
                entries.push(entry(&privileged, &format!("{prefix}.allow"), "c *:* m"));
                entries.push(entry(&privileged, &format!("{prefix}.allow"), "c 1:3 rwm"));
            }
        }
        if let Some(runtime) = if_enabled("nvidia.runtime") {
            let key = "nvidia.driver.capabilities";
            let capabilities = self.setting(key).map_or("compute,utility", |it| &it.value);
            let capabilities = format!("NVIDIA_DRIVER_CAPABILITIES={capabilities}");
            let origin = find_origin(key).unwrap_or_else(|| runtime.clone());
            entries.push(entry(&runtime, "lxc.environment", "NVIDIA_VISIBLE_DEVICES=none"));
            entries.push(entry(&origin, "lxc.environment", &capabilities));
            entries.push(entry(&runtime, "lxc.hook.mount", "/usr/share/lxc/hooks/nvidia"));
        }
        entries.extend(self.devices.iter().map(|device| {
            let options = device.options.iter().filter(|(key, _)| *key != "type");
            let options = options.map(|(key, value)| format!(" {key}={value}")).join("");
            let text = format!("device {}: {}{options}", device.name, device.kind());
            entry(&YamlOrigin { text, line: device.line }, DEVICE, &device.name)
        }));
        entries
    }

    pub fn find_device(&self, entry: &ConfigEntry) -> Option<&InstanceDevice> {
        let name = Some(&entry.line.value).filter(|_| entry.line.key == DEVICE)?;
        self.devices.iter().find(|device| device.name == *name)
    }

    /// Returns the mount for a `unix-char` or `disk` device.
    pub(super) fn device_mount<'a>(&self, entry: &'a ConfigEntry) -> Option<DeviceMount<'a>> {
        let device = self.find_device(entry)?;
        let (source, path) = (device.option("source"), device.option("path"));
        let (source, route) = match device.kind() {
            "unix-char" => (source.or(path)?, self.route(device)),
            // A disk device is a bind mount, and gets no allow rule.
            "disk" => (source?, MountRoute::Instance { is_allowed: false, has_numbers: false }),
            _ => return None,
        };
        let mut mount = DeviceMount::from_node(entry, source.trim_end_matches('/').into(), route);
        mount.target = path.unwrap_or(source).into();
        mount.optional = !device.is_required();
        Some(mount)
    }

    /// Returns the mounts for a `gpu` device. A device whose card is missing still passes the
    /// driver's shared nodes, so that the report names the missing card instead of its symptoms.
    pub(super) fn gpu_mounts<'a>(&self, entry: &'a ConfigEntry, pci: &Pci) -> Vec<DeviceMount<'a>> {
        let Some(device) = self.find_device(entry).filter(|device| device.is_for_nvidia(pci))
        else {
            return Vec::new();
        };
        let is_left_to_hook = self.is_enabled("nvidia.runtime")
            && !matches!(device.selection, Some(GpuSelection::Cdi(_)));
        let shared = [Devices::CONTROL, Devices::UVM, Devices::UVM_TOOLS].map(String::from);
        let cards = device.cards(pci).unwrap_or_default();
        let bound = cards.into_iter().filter(|card| card.is_bound());
        let gpus = bound.filter_map(|card| card.minor.map(Devices::gpu_path));
        let nodes = shared.into_iter().filter(|_| !is_left_to_hook).chain(gpus);
        nodes.map(|node| DeviceMount::from_node(entry, node, self.route(device))).collect()
    }

    fn route(&self, device: &InstanceDevice) -> MountRoute {
        let is_allowed = self.is_enabled("security.privileged");
        MountRoute::Instance { is_allowed, has_numbers: device.numbers().is_some() }
    }
}

impl InstanceDevice {
    /// Returns the NVIDIA cards that the device selects, bound or not, or `None` if unknown.
    pub fn cards<'a>(&self, pci: &'a Pci) -> Option<Vec<&'a Card>> {
        match &self.selection {
            Some(GpuSelection::Cards(addresses)) => {
                Some(pci.cards.iter().filter(|card| addresses.contains(&card.address)).collect())
            }
            Some(GpuSelection::Cdi(name)) => find_cards(name, pci),
            Some(GpuSelection::Unresolved) => None,
            Some(GpuSelection::NotNvidia) | None => Some(Vec::new()),
        }
    }

    /// Returns whether the device selects no card, which prevents the container from starting.
    pub fn selects_no_card(&self, pci: &Pci) -> bool {
        match &self.selection {
            Some(GpuSelection::Cards(addresses)) => addresses.is_empty(),
            Some(GpuSelection::Cdi(name)) => find_cards(name, pci).is_some_and(|it| it.is_empty()),
            _ => false,
        }
    }

    pub fn is_for_nvidia(&self, pci: &Pci) -> bool {
        self.cards(pci).is_none_or(|cards| !cards.is_empty())
            || (self.selects_no_card(pci) && !pci.cards.is_empty())
    }
}
