//! `fabric-not-ready`: Fabric Manager has not set up the NVLink fabric.

use serde::Serialize;

use super::{PossibleCause, was_called};
use crate::checks::host::fixes::on_host;
use crate::checks::{Code, Finding, Fix, Step};
use crate::machine::host::{Host, HostGpu};
use crate::text::count;

pub const CAUSE: PossibleCause =
    PossibleCause { name: "the NVLink fabric", results: &[802], can_check: was_called, check };

const GPUS_PER_BOARD: usize = 8;

#[derive(Serialize)]
struct Evidence {
    nvswitches: usize,
}

fn check(host: &Host) -> Option<Finding> {
    let nvswitches = host.pci.nvswitches;
    let message = "Fabric Manager has not set up the NVLink fabric";
    let finding = Finding::error(Code::FabricNotReady, message)
        .detail("bus", format!("shows {}", count(nvswitches, "NVSwitch device")))
        .evidence(Evidence { nvswitches });
    Some(finding.likely().fixes(fixes(host)))
}

fn fixes(host: &Host) -> Vec<Fix> {
    let start = Step::run_as_root(["systemctl", "enable", "--now", "nvidia-fabricmanager"]);
    let with_subnet = [Step::run_as_root(["modprobe", "-a", "ib_umad", "mlx5_ib"]), start.clone()];
    // Fabric Manager runs where the switches are. From B200 on they hide behind network adapters.
    if host.context.in_virtual_machine && host.pci.nvswitches == 0 {
        let summary = "this virtual machine has no switch to manage: have its hypervisor's Fabric \
                       Manager activate the partition of these GPUs; this shows when it has";
        let wait = Fix::new(summary, [Step::run(["sh", "-c", "nvidia-smi -q | grep -A 4 Fabric"])]);
        let is_b200_or_later = |gpu: &HostGpu| gpu.capability.is_some_and(|it| it.major >= 10);
        if host.pci.cards.len() < GPUS_PER_BOARD || !host.gpus().iter().all(is_b200_or_later) {
            return vec![wait];
        }
        let summary = "if it has a whole board of B200 or later, with its adapters, start it here";
        return vec![wait, on_host(host, summary, with_subnet)];
    }
    let version = host.driver_version().map(|it| format!(" {it}")).unwrap_or_default();
    let summary = format!("start Fabric Manager{version}, whose version must be the driver's");
    let on_b200 = "on B200 and later it needs NVLSM and these modules too";
    vec![on_host(host, &summary, [start]), on_host(host, on_b200, with_subnet)]
}
