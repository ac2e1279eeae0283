//! `lxc-syntax`: an `lxc.include` cannot be read, so the container does not start.

use super::{Passthrough, Start};
use crate::checks::{Code, Finding};

pub fn check(passthrough: &Passthrough) -> Option<Finding> {
    // A loop breaks every include that is still open, so only the first is reported.
    let (entry, reason) = passthrough.config.broken_includes.first()?;
    let file = &entry.line.value;
    let message = format!("LXC cannot include {file}, so the container does not start");
    let finding = Finding::error(Code::LxcSyntax, message).detail("why", reason);
    let finding = finding.evidence(Start { stops_start: true });
    Some(passthrough.locate(finding, "at", &[entry]).fix(passthrough.edit_by_hand(entry)))
}
