//! Decides which branches and flavours of the kernel module can drive a card.

use itertools::Itertools;

use crate::cuda::Capability;
use crate::machine::host::{Card, Flavour, Host, HostGpu};
use crate::matrix::{gpus, toolkits};
use crate::version::Version;

const MIN_FOR_OPEN_MODULE: Capability = Capability::from_sm(75);
const MIN_FOR_OPEN_MODULE_ONLY: Capability = Capability::from_sm(100);

/// The driver to install for a machine's cards.
pub struct SuitableDriver {
    pub flavour: Flavour,
    /// Set only for cards that need the open module, since distributions lag behind those.
    pub first_branch: Option<u32>,
    pub last_branch: Option<u32>,
}

/// Why a module cannot drive a card.
#[derive(Clone, Copy, PartialEq)]
pub enum Incompatibility {
    Dropped { driver: Version, last_branch: u32 },
    Flavour(Flavour),
}

impl SuitableDriver {
    /// Returns text such as `, of branch 580 at most`.
    pub fn branches(&self) -> String {
        let first = self.first_branch.map(|branch| format!(", of branch {branch} or later"));
        let last = self.last_branch.map(|branch| format!(", of branch {branch} at most"));
        first.or(last).unwrap_or_default()
    }
}

/// Returns the driver that supports every card or, if none does, the newest card.
pub fn suitable_driver(host: &Host) -> SuitableDriver {
    let gpus = candidates(host).map(HostGpu::from).collect_vec();
    let needs = |flavour| gpus.iter().any(|gpu| required_flavour(gpu) == Some(flavour));
    if needs(Flavour::Proprietary) && !needs(Flavour::Open) {
        let last_branch = gpus.iter().filter_map(last_branch).min();
        return SuitableDriver { flavour: Flavour::Proprietary, first_branch: None, last_branch };
    }
    let first_branch = gpus.iter().filter_map(first_branch).max().filter(|_| needs(Flavour::Open));
    SuitableDriver { flavour: Flavour::Open, first_branch, last_branch: None }
}

pub fn is_supported(host: &Host, card: &Card) -> bool {
    incompatibility(host, &HostGpu::from(card)).is_none()
}

/// Returns the cards that `nvidia` has or may have refused. A refused card is unbound or nouveau's.
pub fn candidates(host: &Host) -> impl Iterator<Item = &Card> {
    let is_free = |card: &Card| {
        card.driver.is_none() || (host.module.is_none() && card.is_bound_to_nouveau())
    };
    host.pci.cards.iter().filter(move |card| card.is_bound() || is_free(card))
}

pub fn incompatibility(host: &Host, gpu: &HostGpu) -> Option<Incompatibility> {
    let (version, flavour) = match &host.module {
        Some(module) => (module.version, module.flavour),
        None => host.running_kernel()?.module.as_ref().map(|file| (file.version, file.flavour))?,
    };
    match version.zip(last_branch(gpu)) {
        Some((driver, last_branch)) if driver.major() > last_branch => {
            Some(Incompatibility::Dropped { driver, last_branch })
        }
        _ => flavour
            .filter(|&flavour| required_flavour(gpu).is_some_and(|only| only != flavour))
            .map(Incompatibility::Flavour),
    }
}

/// Returns `None` for a card that works with either flavour.
pub fn required_flavour(gpu: &HostGpu) -> Option<Flavour> {
    match gpu.capability? {
        capability if capability < MIN_FOR_OPEN_MODULE => Some(Flavour::Proprietary),
        capability if capability >= MIN_FOR_OPEN_MODULE_ONLY || gpu.name.contains("GH200") => {
            Some(Flavour::Open)
        }
        _ => None,
    }
}

fn first_branch(gpu: &HostGpu) -> Option<u32> {
    Some(toolkits::toolkit(gpus::generation(gpu.capability?)?.first_cuda)?.driver.major())
}

fn last_branch(gpu: &HostGpu) -> Option<u32> {
    gpus::generation(gpu.capability?)?.last_branch
}
