//! `visible-devices`: an invalid entry cuts `CUDA_VISIBLE_DEVICES` short.

use crate::checks::host::shared::visible_devices::{VARIABLE, VisibleDevices};
use crate::checks::{Code, Finding};
use crate::machine::host::Host;

pub fn check(host: &Host) -> Option<Finding> {
    let visible = VisibleDevices::parse(host)?;
    // Ending the list with a comma or with -1 is a habit, not a mistake.
    let entry = visible.first_invalid.filter(|entry| !["", "-1"].contains(entry))?;
    let message = format!("{VARIABLE} is cut off at `{entry}`, which is no GPU here");
    Some(visible.explain(host, Finding::warning(Code::VisibleDevices, message)))
}
