//! `lxc-gpu-gone`: the container asks LXC's `nvidia` hook for a GPU that the driver does not have.

use super::{Passthrough, Start};
use crate::checks::{Code, Finding};
use crate::machine::lxc::find_cards;
use crate::text::{count, list};

pub fn check(passthrough: &Passthrough) -> Option<Finding> {
    let (pci, hook) = (&passthrough.host.pci, passthrough.nvidia_hook.as_ref()?);
    let is_unknown = |name: &&str| find_cards(name, pci).is_some_and(|cards| cards.is_empty());
    let unknown: Vec<_> = hook.gpu_names().filter(is_unknown).collect();
    let entry = hook.gpus.entry.filter(|_| !unknown.is_empty())?;
    let message =
        format!("the container asks for GPU {}, which the driver does not have", list(unknown));
    let finding = passthrough
        .locate(Finding::error(Code::LxcGpuGone, message), "at", &[entry])
        .detail("driver", format!("has {}", count(pci.bound().count(), "GPU")))
        .detail("so", "NVIDIA's hook fails, and the container does not start");
    Some(finding.evidence(Start { stops_start: true }).fix(passthrough.edit_by_hand(entry)))
}
