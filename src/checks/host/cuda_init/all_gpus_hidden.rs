//! `visible-devices`: `CUDA_VISIBLE_DEVICES` hides every GPU.

use itertools::Itertools;

use super::PossibleCause;
use crate::checks::host::shared::visible_devices::{VARIABLE, VisibleDevices};
use crate::checks::{Code, Finding};
use crate::machine::host::Host;

pub const CAUSE: PossibleCause =
    PossibleCause { name: VARIABLE, results: &[100, 101], can_check: |_| true, check };

fn check(host: &Host) -> Option<Finding> {
    let visible = VisibleDevices::parse(host)?;
    let mistake = match (visible.valid.iter().duplicates().next(), visible.first_invalid) {
        (Some(entry), _) => format!("names {entry} twice"),
        _ if !visible.valid.is_empty() => return None,
        (None, None | Some("")) => "is empty".into(),
        (None, Some(entry)) => format!("starts with `{entry}`, which is no GPU here"),
    };
    let message = format!("{VARIABLE} {mistake}, so CUDA sees no GPU");
    Some(visible.explain(host, Finding::error(Code::VisibleDevices, message)))
}
