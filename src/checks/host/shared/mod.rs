//! The analyses, evidence and details that several checks of machines and containers share.

pub mod card_support;
pub mod device_node;
pub mod kernel_log;
mod load_blocker;
pub mod visible_devices;

use itertools::Itertools;
use serde::Serialize;

pub use self::load_blocker::LoadBlocker;
use crate::checks::{Cause, Finding};
use crate::machine::host::{Card, DriverLibrary, HostGpu, Kernel, LIBCUDA};
use crate::text::list;
use crate::version::Version;

#[derive(Serialize)]
pub struct Paths<'a> {
    pub paths: Vec<&'a str>,
}

#[derive(Serialize)]
pub struct ConfigPath {
    pub config: String,
}

#[derive(Serialize)]
struct Cards<'a> {
    cards: &'a [&'a Card],
}

#[derive(Serialize)]
pub struct Unbound<'a> {
    pub unbound: &'a [Card],
}

#[derive(Serialize)]
pub struct Library<'a> {
    pub library: &'a str,
    pub library_version: Option<Version>,
}

#[derive(Clone, Copy, Serialize)]
pub struct ModuleOnDisk<'a> {
    pub kernel: &'a str,
    pub module_on_disk: Version,
}

impl<'a> ModuleOnDisk<'a> {
    pub fn from_kernel(kernel: &'a Kernel) -> Option<Self> {
        Some(Self { kernel: &kernel.release, module_on_disk: kernel.module.as_ref()?.version? })
    }
}

/// Returns the cause that findings about binaries that cannot find libcuda follow from.
pub fn missing_libcuda() -> [Cause; 1] {
    [Cause::Library(LIBCUDA.into())]
}

/// Adds where a driver library was found to the details and the evidence.
pub fn with_library(finding: Finding, library: &DriverLibrary) -> Finding {
    let DriverLibrary { path, found_by, mounted_from, branches, .. } = library;
    let has_branches = library.is_compat && !branches.is_empty();
    finding
        .detail("found", format!("{path}, through {found_by}"))
        .details("mounted", mounted_from.as_ref().map(|source| format!("from {}", source.path)))
        .details("runs on", has_branches.then(|| format!("branches {}", list(branches))))
        .evidence(Library { library: path, library_version: library.version })
}

/// Adds cards to the evidence, and to the details under `label`.
pub fn with_cards<'a>(
    finding: Finding,
    label: &'static str,
    cards: impl IntoIterator<Item = &'a Card>,
) -> Finding {
    let cards = Vec::from_iter(cards);
    finding.evidence(Cards { cards: &cards }).details(label, cards.into_iter().map(describe_card))
}

pub fn describe_card(card: &Card) -> String {
    let node = card.numa_node.map(|node| format!(" on NUMA node {node}")).unwrap_or_default();
    format!(
        "{}{node}: {}, held by {}",
        card.address,
        HostGpu::from(card).title(),
        card.driver_label()
    )
}

/// Returns text such as `8 x H100 PCIe (sm_90)`.
pub fn summarise_gpus(gpus: &[HostGpu]) -> String {
    let kinds = gpus.iter().map(HostGpu::title).sorted().dedup_with_count();
    let kinds = kinds.map(|(number, title)| format!("{number} x {title}")).join(", ");
    if kinds.is_empty() { "none".into() } else { kinds }
}
