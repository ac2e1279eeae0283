//! `driver-dropped-gpu`, `wrong-kernel-module`: the kernel module can drive none of the cards.

use super::{PossibleCause, knows_cards};
use crate::checks::host::working::unsupported_gpu;
use crate::checks::{Finding, Severity};
use crate::machine::host::Host;

pub const CAUSE: PossibleCause = PossibleCause {
    name: "a GPU that the kernel module cannot drive",
    results: &[100],
    can_check: knows_cards,
    check,
};

pub fn check(host: &Host) -> Option<Finding> {
    unsupported_gpu::check(host).filter(|finding| finding.severity == Severity::Error)
}
