//! Merges what the PCI bus, the kernel module and CUDA report about each GPU.

use serde::Serialize;

use super::{Card, Devices, Host, HostPlatform};
use crate::cuda::Capability;
use crate::matrix::gpus;

#[derive(Debug, Clone, Serialize)]
pub struct HostGpu {
    /// CUDA's device ordinal, if CUDA reported this GPU.
    pub index: Option<usize>,
    pub minor: Option<u32>,
    pub address: String,
    pub numa_node: Option<u32>,
    pub driver: Option<String>,
    pub name: String,
    pub capability: Option<Capability>,
    pub memory_mib: Option<usize>,
}

impl Host {
    /// Returns the GPUs that CUDA reported, in CUDA's order, followed by the other GPUs on the bus.
    pub fn gpus(&self) -> Vec<HostGpu> {
        let devices = self.cuda().map_or(&[][..], |cuda| &cuda.devices);
        let reported = devices.iter().enumerate().map(|(index, device)| {
            let card = self.pci.cards.iter().find(|card| card.address == device.address);
            HostGpu {
                index: Some(index),
                address: device.address.clone(),
                name: device.name.clone(),
                capability: Some(device.capability),
                memory_mib: Some(device.memory_mib),
                ..card.unwrap_or(&Card::default()).into()
            }
        });
        let is_unreported = |card: &&Card| devices.iter().all(|gpu| gpu.address != card.address);
        reported.chain(self.pci.cards.iter().filter(is_unreported).map(HostGpu::from)).collect()
    }

    /// Returns the GPUs that CUDA reported or, if its list is incomplete, the reachable cards.
    pub fn usable_gpus(&self) -> Vec<HostGpu> {
        match self.cuda() {
            Some(cuda) if cuda.device_count == Some(cuda.devices.len()) => {
                self.gpus().into_iter().filter(|gpu| gpu.index.is_some()).collect()
            }
            _ => self.reachable_cards().map(HostGpu::from).collect(),
        }
    }

    /// Returns the number of GPUs that a program can use, if that can be determined.
    pub fn gpu_count(&self) -> Option<usize> {
        let can_count_cards = self.context.platform == HostPlatform::Linux && self.cuda().is_none();
        let cuda_count = self.cuda().and_then(|cuda| cuda.device_count);
        cuda_count.or_else(|| can_count_cards.then(|| self.reachable_cards().count()))
    }

    /// Returns the cards that this process can use. A container sees all of the host's cards, but
    /// can use only those whose nodes were passed to it.
    pub fn reachable_cards(&self) -> impl Iterator<Item = &Card> {
        let needs_node = self.context.container.is_some() && self.devices.nodes.is_some();
        self.pci.bound().filter(move |card| {
            let node = card.minor.and_then(|minor| self.devices.node(&Devices::gpu_path(minor)));
            !needs_node || node.is_some_and(|node| node.numbers.is_some())
        })
    }
}

impl From<&Card> for HostGpu {
    fn from(card: &Card) -> Self {
        let by_name = || gpus::by_name(card.model.as_ref()?);
        let model = card.device_id.and_then(gpus::by_pci_id).or_else(by_name);
        let name = card.model.clone().or_else(|| Some(model?.name.clone()));
        let name = name.or_else(|| Some(format!("PCI device 10de:{:04x}", card.device_id?)));
        Self {
            index: None,
            minor: card.minor,
            address: card.address.clone(),
            numa_node: card.numa_node,
            driver: card.driver.clone(),
            name: name.unwrap_or_else(|| "unknown model".into()),
            capability: model.map(|model| model.capability),
            memory_mib: None,
        }
    }
}

impl HostGpu {
    /// Returns a display name, such as `H100 PCIe (sm_90)`.
    pub fn title(&self) -> String {
        let name = self.name.trim_start_matches("NVIDIA ");
        self.capability.map_or_else(|| name.into(), |capability| format!("{name} ({capability})"))
    }
}
