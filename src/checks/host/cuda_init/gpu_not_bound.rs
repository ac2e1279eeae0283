//! `gpu-not-bound`: none of the cards on the bus is bound to the `nvidia` driver.

use itertools::Itertools;

use super::{PossibleCause, knows_cards};
use crate::checks::host::fixes;
use crate::checks::host::shared::{kernel_log, with_cards};
use crate::checks::{Code, Finding};
use crate::machine::host::{Card, Host};
use crate::text::list;

pub const CAUSE: PossibleCause = PossibleCause {
    name: "GPUs held by another driver",
    results: &[100],
    can_check: knows_cards,
    check,
};

pub fn check(host: &Host) -> Option<Finding> {
    let cards = &host.pci.cards;
    if cards.is_empty() || host.pci.bound().next().is_some() {
        return None;
    }
    let error =
        |message: &str| with_cards(Finding::error(Code::GpuNotBound, message), "bus", cards);
    let holders =
        list(cards.iter().filter(|it| it.driver.is_some()).map(Card::driver_label).unique());
    let finding = if holders.is_empty() {
        // No other driver is in the way, so nvidia itself refused the cards.
        kernel_log::explain(host, error("the nvidia driver has started none of the GPUs"), None)
    } else {
        error(&format!("the nvidia driver has no GPU: {holders} holds every card"))
    };
    Some(finding.fix(fixes::reclaim_cards(host, cards)))
}
