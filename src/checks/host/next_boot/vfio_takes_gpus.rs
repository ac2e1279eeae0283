//! `no-driver-after-reboot`: `vfio-pci` is configured to take GPUs that `nvidia` has at present.

use crate::checks::host::shared::with_cards;
use crate::checks::{Code, Finding, Fix, Step};
use crate::machine::host::{Card, DriverInstallation, Host, Modprobe};
use crate::text::count;

pub fn check(host: &Host, installation: &DriverInstallation) -> Option<Finding> {
    let Modprobe { vfio_devices, vfio_first_by, .. } = &installation.modprobe;
    let is_taken = |card: &&Card| card.device_id.is_some_and(|id| vfio_devices.contains(&id));
    let cards: Vec<_> = host.pci.bound().filter(is_taken).collect();
    let file = vfio_first_by.as_ref().filter(|_| !cards.is_empty())?;
    let message = format!("after a reboot vfio-pci will take {}", count(cards.len(), "GPU"));
    let find = Step::run(["grep", "-rs", "vfio", "/etc/modprobe.d", "/etc/default", "/etc/kernel"]);
    let finding = with_cards(Finding::warning(Code::NoDriverAfterReboot, message), "bus", cards)
        .detail("unless", "something hands them back to nvidia at each boot")
        .fix(Fix::new("if they are not for virtual machines, remove their ids", [find]));
    Some(finding.likely().at(file.as_ref(), None))
}
