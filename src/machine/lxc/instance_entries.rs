//! The LXC settings that Incus and LXD make of an instance, as far as they bear on a GPU.

use std::path::Path;
use std::rc::Rc;

use itertools::Itertools;

use super::entry::{Entry, Part};
use super::incus::{Device, Instance, Selection};
use super::mount::{Mount, Route};
use super::nvidia_hook::cards_named;
use super::syntax::Line;
use crate::machine::host::{Card, Cgroups, Devices, Pci};

/// The key of the entry that stands for a device. Its value is the device's name.
const DEVICE: &str = "device";

impl Instance {
    /// In the order in which they reach LXC. `raw.lxc` follows them.
    pub(super) fn entries(&self, file: &Path) -> Vec<Entry> {
        let file = Rc::from(file);
        let entry = |part: &Part, key: &str, value: &str| Entry {
            file: Rc::clone(&file),
            line: Line::implied(key, value),
            part: Some(part.clone()),
        };
        let part = |key| {
            self.setting(key).map(|it| Part { text: format!("{key}: {}", it.value), line: it.line })
        };
        let switch = |key| part(key).filter(|_| self.is_on(key));
        let mut entries = Vec::new();
        if let Some(privileged) = switch("security.privileged") {
            for prefix in [Cgroups::V1, Cgroups::V2].map(Cgroups::lxc_prefix) {
                entries.push(entry(&privileged, &format!("{prefix}.deny"), "a"));
                entries.push(entry(&privileged, &format!("{prefix}.allow"), "c *:* m"));
                entries.push(entry(&privileged, &format!("{prefix}.allow"), "c 1:3 rwm"));
            }
        }
        if let Some(runtime) = switch("nvidia.runtime") {
            let key = "nvidia.driver.capabilities";
            let capabilities = self.setting(key).map_or("compute,utility", |it| &it.value);
            let capabilities = format!("NVIDIA_DRIVER_CAPABILITIES={capabilities}");
            entries.push(entry(&runtime, "lxc.environment", "NVIDIA_VISIBLE_DEVICES=none"));
            entries.push(entry(
                part(key).as_ref().unwrap_or(&runtime),
                "lxc.environment",
                &capabilities,
            ));
            entries.push(entry(&runtime, "lxc.hook.mount", "/usr/share/lxc/hooks/nvidia"));
        }
        entries.extend(self.devices.iter().map(|device| {
            let options = device.options.iter().filter(|(key, _)| *key != "type");
            let options = options.map(|(key, value)| format!(" {key}={value}")).join("");
            let text = format!("device {}: {}{options}", device.name, device.kind());
            entry(&Part { text, line: device.line }, DEVICE, &device.name)
        }));
        entries
    }

    pub fn device_of(&self, entry: &Entry) -> Option<&Device> {
        let name = Some(&entry.line.value).filter(|_| entry.line.key == DEVICE)?;
        self.devices.iter().find(|device| device.name == *name)
    }

    /// What a `unix-char` or `disk` device passes.
    pub(super) fn node_of<'a>(&self, entry: &'a Entry) -> Option<Mount<'a>> {
        let device = self.device_of(entry)?;
        let (source, path) = (device.option("source"), device.option("path"));
        let (source, route) = match device.kind() {
            "unix-char" => (source.or(path)?, self.route(device)),
            // A bind mount, for which no rule is made.
            "disk" => (source?, Route::Instance { is_allowed: false, has_numbers: false }),
            _ => return None,
        };
        let mut mount = Mount::of_node(entry, source.trim_end_matches('/').into(), route);
        mount.target = path.unwrap_or(source).into();
        mount.optional = !device.is_required();
        Some(mount)
    }

    /// What a `gpu` device passes. One whose card is gone counts as passing the driver's other
    /// nodes, so that it is reported as itself and not by its effects.
    pub(super) fn gpu_nodes_of<'a>(&self, entry: &'a Entry, pci: &Pci) -> Vec<Mount<'a>> {
        let Some(device) = self.device_of(entry).filter(|it| it.is_for_nvidia(pci)) else {
            return Vec::new();
        };
        let is_left_to_hook =
            self.is_on("nvidia.runtime") && !matches!(device.selection, Some(Selection::Cdi(_)));
        let shared = [Devices::CONTROL, Devices::UVM, Devices::UVM_TOOLS].map(String::from);
        let cards =
            device.cards(pci).unwrap_or_default().into_iter().filter(|card| card.is_bound());
        let gpus = cards.filter_map(|card| card.minor.map(Devices::gpu_path));
        let nodes = shared.into_iter().filter(|_| !is_left_to_hook).chain(gpus);
        nodes.map(|node| Mount::of_node(entry, node, self.route(device))).collect()
    }

    fn route(&self, device: &Device) -> Route {
        Route::Instance {
            is_allowed: self.is_on("security.privileged"),
            has_numbers: device.numbers().is_some(),
        }
    }
}

impl Device {
    /// Those of NVIDIA's cards that it picks, whichever driver holds them. None if that is unknown.
    pub fn cards<'a>(&self, pci: &'a Pci) -> Option<Vec<&'a Card>> {
        match &self.selection {
            Some(Selection::Cards(picked)) => {
                Some(pci.cards.iter().filter(|card| picked.contains(&card.address)).collect())
            }
            Some(Selection::Cdi(name)) => cards_named(name, pci),
            Some(Selection::Unresolved) => None,
            Some(Selection::Foreign) | None => Some(Vec::new()),
        }
    }

    /// Whether it picks no card at all, which stops the start.
    pub fn picks_nothing(&self, pci: &Pci) -> bool {
        match &self.selection {
            Some(Selection::Cards(picked)) => picked.is_empty(),
            Some(Selection::Cdi(name)) => cards_named(name, pci).is_some_and(|it| it.is_empty()),
            _ => false,
        }
    }

    pub fn is_for_nvidia(&self, pci: &Pci) -> bool {
        self.cards(pci).is_none_or(|cards| !cards.is_empty())
            || (self.picks_nothing(pci) && !pci.cards.is_empty())
    }
}
