//! One view of each GPU, from what the bus, the kernel module and CUDA each know of it.

use serde::Serialize;

use super::{Card, Devices, Host, Platform};
use crate::cuda::Capability;
use crate::matrix::gpus;

#[derive(Debug, Clone, Serialize)]
pub struct Gpu {
    /// CUDA's ordinal, for a GPU that it reported.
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
    /// Every GPU: CUDA's in its order, then the rest of those on the bus.
    pub fn gpus(&self) -> Vec<Gpu> {
        let devices = self.cuda().map_or(&[][..], |cuda| &cuda.devices);
        let reported = devices.iter().enumerate().map(|(index, device)| {
            let card = self.pci.cards.iter().find(|card| card.address == device.address);
            Gpu {
                index: Some(index),
                address: device.address.clone(),
                name: device.name.clone(),
                capability: Some(device.capability),
                memory_mib: Some(device.memory_mib),
                ..card.unwrap_or(&Card::default()).into()
            }
        });
        let is_reported = |card: &Card| devices.iter().any(|device| device.address == card.address);
        reported.chain(self.pci.cards.iter().filter(|it| !is_reported(it)).map(Gpu::from)).collect()
    }

    /// Those that CUDA reported or, failing that, those that it should.
    pub fn usable_gpus(&self) -> Vec<Gpu> {
        match self.cuda() {
            Some(cuda) if cuda.device_count == Some(cuda.devices.len()) => {
                self.gpus().into_iter().filter(|gpu| gpu.index.is_some()).collect()
            }
            _ => self.reachable_cards().map(Gpu::from).collect(),
        }
    }

    /// How many GPUs a program gets, where that can be told.
    pub fn gpu_count(&self) -> Option<usize> {
        let from_files = self.setting.platform == Platform::Linux && self.cuda().is_none();
        let counted = self.cuda().and_then(|cuda| cuda.device_count);
        counted.or_else(|| from_files.then(|| self.reachable_cards().count()))
    }

    /// A container sees all of the host's cards, and can use those whose nodes it was given.
    pub fn reachable_cards(&self) -> impl Iterator<Item = &Card> {
        let needs_node = self.setting.container.is_some() && self.devices.nodes.is_some();
        self.pci.bound().filter(move |card| {
            let node = card.minor.and_then(|minor| self.devices.node(&Devices::gpu_path(minor)));
            !needs_node || node.is_some_and(|node| node.numbers.is_some())
        })
    }
}

impl From<&Card> for Gpu {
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

impl Gpu {
    /// Such as `H100 PCIe (sm_90)`.
    pub fn title(&self) -> String {
        let name = self.name.trim_start_matches("NVIDIA ");
        self.capability.map_or_else(|| name.into(), |capability| format!("{name} ({capability})"))
    }
}
