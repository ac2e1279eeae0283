//! Which branches and flavours of the kernel module can drive a card.

use itertools::Itertools;

use crate::cuda::Capability;
use crate::machine::host::{Card, Flavour, Gpu, Host};
use crate::matrix::{gpus, toolkits};
use crate::version::Version;

const FIRST_FOR_OPEN_MODULE: Capability = Capability::from_sm(75);
const FIRST_FOR_OPEN_MODULE_ONLY: Capability = Capability::from_sm(100);

/// The driver to install for a machine's cards.
pub(super) struct Suitable {
    pub flavour: Flavour,
    /// Set only for cards that need the open module, since distributions lag behind those.
    pub first_branch: Option<u32>,
    pub last_branch: Option<u32>,
}

/// Why a module cannot drive a card.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Misfit {
    Dropped { driver: Version, last_branch: u32 },
    Flavour(Flavour),
}

impl Suitable {
    /// Such as `, of branch 580 at most`.
    pub fn branches(&self) -> String {
        let first = self.first_branch.map(|branch| format!(", of branch {branch} or later"));
        let last = self.last_branch.map(|branch| format!(", of branch {branch} at most"));
        first.or(last).unwrap_or_default()
    }
}

/// One that drives them all or, where none does, the newest of them.
pub(super) fn suitable_driver(host: &Host) -> Suitable {
    let gpus = candidates(host).map(Gpu::from).collect_vec();
    let needs = |flavour| gpus.iter().any(|gpu| only_flavour(gpu) == Some(flavour));
    match needs(Flavour::Proprietary) && !needs(Flavour::Open) {
        true => Suitable {
            flavour: Flavour::Proprietary,
            first_branch: None,
            last_branch: gpus.iter().filter_map(last_branch).min(),
        },
        false => Suitable {
            flavour: Flavour::Open,
            first_branch: gpus
                .iter()
                .filter(|_| needs(Flavour::Open))
                .filter_map(first_branch)
                .max(),
            last_branch: None,
        },
    }
}

pub(super) fn suits(host: &Host, card: &Card) -> bool {
    misfit(host, &Gpu::from(card)).is_none()
}

/// A module that refuses a card leaves it to no driver, or to nouveau.
pub(super) fn candidates(host: &Host) -> impl Iterator<Item = &Card> {
    let is_free =
        |card: &Card| card.driver.is_none() || (host.module.is_none() && card.is_held_by_nouveau());
    host.pci.cards.iter().filter(move |card| card.is_bound() || is_free(card))
}

pub(super) fn misfit(host: &Host, gpu: &Gpu) -> Option<Misfit> {
    let (version, flavour) = match &host.module {
        Some(module) => (module.version, module.flavour),
        None => host.running_kernel()?.module.as_ref().map(|file| (file.version, file.flavour))?,
    };
    match version.zip(last_branch(gpu)) {
        Some((driver, last_branch)) if driver.major() > last_branch => {
            Some(Misfit::Dropped { driver, last_branch })
        }
        _ => flavour
            .filter(|&flavour| only_flavour(gpu).is_some_and(|only| only != flavour))
            .map(Misfit::Flavour),
    }
}

/// `None` for a card that takes either.
pub(super) fn only_flavour(gpu: &Gpu) -> Option<Flavour> {
    match gpu.capability? {
        capability if capability < FIRST_FOR_OPEN_MODULE => Some(Flavour::Proprietary),
        capability if capability >= FIRST_FOR_OPEN_MODULE_ONLY || gpu.name.contains("GH200") => {
            Some(Flavour::Open)
        }
        _ => None,
    }
}

fn first_branch(gpu: &Gpu) -> Option<u32> {
    Some(toolkits::toolkit(gpus::generation(gpu.capability?)?.first_cuda)?.driver.major())
}

fn last_branch(gpu: &Gpu) -> Option<u32> {
    gpus::generation(gpu.capability?)?.last_branch
}
