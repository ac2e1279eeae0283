//! `pcie-link-narrow`: a GPU's PCIe link has fewer lanes than the card supports.

use serde::Serialize;

use crate::checks::{Code, Finding, Fix};
use crate::machine::host::{Card, Host};
use crate::text::count;

#[derive(Serialize)]
struct Evidence<'a> {
    links: &'a [String],
}

pub fn check(host: &Host) -> Option<Finding> {
    let describe_if_narrow = |card: &Card| {
        let (width, max) = card.link_width.zip(card.max_link_width)?;
        // A card that is asleep reports a width of 0.
        (1..max).contains(&width).then(|| format!("{}: x{width} of x{max}", card.address))
    };
    let links: Vec<_> = host.pci.bound().filter_map(describe_if_narrow).collect();
    (!links.is_empty()).then(|| {
        let message = format!("the PCIe link is narrow on {}", count(links.len(), "GPU"));
        Finding::note(Code::PcieLinkNarrow, message)
            .evidence(Evidence { links: &links })
            .details("link", links)
            .fix(Fix::advice("check the slot, the riser and the firmware's bifurcation setting"))
    })
}
