//! Reads NVIDIA's devices on the PCI bus, whichever driver they are bound to.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::source::{Source, paths};

const BUS: &str = "/sys/bus/pci/devices";
const BOUND_GPUS: &str = "/proc/driver/nvidia/gpus";
const CAPABILITIES: &str = "/proc/driver/nvidia/capabilities";

const NVIDIA_VENDOR_ID: u32 = 0x10de;
const DISPLAY_CLASSES: [u32; 2] = [0x0300, 0x0302];
const SWITCH_CLASS: u32 = 0x0680;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pci {
    /// The GPUs, sorted by address.
    pub cards: Vec<Card>,
    pub nvswitches: usize,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    pub address: String,
    pub device_id: Option<u16>,
    pub driver: Option<String>,
    pub numa_node: Option<u32>,
    pub link_width: Option<u32>,
    pub max_link_width: Option<u32>,
    /// The maximum read request size in bytes. Only root can read it.
    pub max_read_request: Option<u32>,
    // The remaining fields are known only while the card is bound to the `nvidia` driver.
    pub model: Option<String>,
    pub uuid: Option<String>,
    pub minor: Option<u32>,
    /// Whether `NVreg_ExcludedGpus` makes the driver ignore the card.
    pub excluded: bool,
    /// The number of MIG compute instances on the card.
    pub mig_instances: usize,
}

impl Pci {
    pub(super) fn read(source: &Source) -> Self {
        let mut functions = source.children(BUS);
        functions.retain(|folder| read_hex(source, folder, "vendor") == Some(NVIDIA_VENDOR_ID));
        let class = |folder: &Path| read_hex(source, folder, "class").unwrap_or(0) >> 8;
        // A sandbox may hide the bus and still show the driver's own list.
        let bound = source.children(BOUND_GPUS);
        let gpus = functions.iter().filter(|folder| DISPLAY_CLASSES.contains(&class(folder)));
        let addresses: BTreeSet<_> = gpus.chain(&bound).map(|gpu| paths::file_name(gpu)).collect();
        Self {
            cards: addresses.iter().map(|address| Card::read(source, address)).collect(),
            nvswitches: functions.iter().filter(|folder| class(folder) == SWITCH_CLASS).count(),
        }
    }

    pub fn bound(&self) -> impl Iterator<Item = &Card> {
        self.cards.iter().filter(|card| card.is_bound())
    }

    /// Returns whether there are cards, and the `/dev/nvidiaN` of every bound card is known.
    pub fn has_all_minors(&self) -> bool {
        !self.cards.is_empty() && self.bound().all(|card| card.minor.is_some())
    }

    pub fn unbound(&self) -> impl Iterator<Item = &Card> {
        self.cards.iter().filter(|card| !card.is_bound())
    }
}

impl Card {
    fn read(source: &Source, address: &str) -> Self {
        let folder = Path::new(BUS).join(address);
        let number = |name| source.read_value(folder.join(name))?.parse().ok();
        let information = source.read_text(Path::new(BOUND_GPUS).join(address).join("information"));
        let implied_driver = information.is_ok().then(|| "nvidia".to_owned());
        let information = information.unwrap_or_default();
        let information = super::procfs::fields(&information);
        let field = |name| information.get(name).map(|value| value.to_string());
        let driver = source.read_link(&folder.join("driver"));
        let config = source.open(&folder.join("config")).and_then(|config| config.prefix(256));
        let minor = field("Device Minor").and_then(|minor| minor.parse().ok());
        let instances = |minor: u32| source.glob(CAPABILITIES, &format!("gpu{minor}/mig/gi*/ci*"));
        Self {
            address: address.to_owned(),
            device_id: read_hex(source, &folder, "device").and_then(|id| id.try_into().ok()),
            driver: driver.map(|link| paths::file_name(&link).into()).or(implied_driver),
            numa_node: number("numa_node"),
            link_width: number("current_link_width"),
            max_link_width: number("max_link_width"),
            max_read_request: config.ok().and_then(|config| max_read_request(&config)),
            model: field("Model").filter(|model| model != "Unknown"),
            uuid: field("GPU UUID").filter(|uuid| !uuid.contains('?')),
            minor,
            mig_instances: minor.map_or(0, |minor| instances(minor).len()),
            excluded: field("GPU Excluded").is_some_and(|answer| answer == "Yes"),
        }
    }

    /// Returns whether the `nvidia` driver offers this card to programs.
    pub fn is_bound(&self) -> bool {
        self.driver.as_deref() == Some("nvidia") && !self.excluded
    }

    /// Returns whether the card is bound to nouveau or its successor, Nova. Either driver claims
    /// any card that NVIDIA's module has not claimed.
    pub fn is_bound_to_nouveau(&self) -> bool {
        matches!(self.driver.as_deref(), Some("nouveau" | "NovaCore" | "nova_core"))
    }

    pub fn driver_label(&self) -> &str {
        let driver = self.driver.as_deref().unwrap_or("no driver");
        if self.excluded { "nvidia (excluded)" } else { driver }
    }
}

fn read_hex(source: &Source, folder: &Path, name: &str) -> Option<u32> {
    u32::from_str_radix(source.read_value(folder.join(name))?.strip_prefix("0x")?, 16).ok()
}

/// Walks the capability list to PCI Express's Device Control register, and decodes bits 12 to 14.
fn max_read_request(config: &[u8]) -> Option<u32> {
    const FIRST_CAPABILITY: usize = 0x34;
    const EXPRESS: u8 = 0x10;
    let pointer = |at: usize| config.get(at).map(|&to| usize::from(to & !3)).filter(|&to| to != 0);
    let list = std::iter::successors(pointer(FIRST_CAPABILITY), |at| pointer(at + 1));
    // A card that has fallen off the bus reads as all ones, so its list never ends.
    let express = list.take(48).find(|&at| config.get(at) == Some(&EXPRESS))?;
    Some(128 << (config.get(express + 9)? >> 4 & 7))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_read_request_size_in_capability_list() {
        let mut config = [0; 256];
        (config[0x34], config[0x60], config[0x61]) = (0x60, 0x01, 0x78);
        (config[0x78], config[0x81]) = (0x10, 0x29);
        assert_eq!(max_read_request(&config), Some(512));
        assert_eq!(max_read_request(&config[..64]), None);
        assert_eq!(max_read_request(&[0xff; 256]), None);
    }
}
