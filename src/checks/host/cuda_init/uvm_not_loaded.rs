//! `uvm-not-loaded`: the `nvidia_uvm` kernel module is not loaded, and CUDA cannot load it.

use serde::Serialize;

use super::{PossibleCause, is_linux};
use crate::checks::host::fixes::{make_node, on_host};
use crate::checks::host::shared::device_node;
use crate::checks::{Code, Finding};
use crate::machine::host::{Devices, Host};

pub const CAUSE: PossibleCause = PossibleCause {
    name: "nvidia_uvm not loaded",
    results: &[999],
    can_check: |host| is_linux(host) && !host.devices.majors.is_empty(),
    check,
};

#[derive(Serialize)]
struct Evidence {
    has_nvidia_modprobe: bool,
}

fn check(host: &Host) -> Option<Finding> {
    if host.devices.majors.uvm().is_some() || device_node::is_made_on_demand(host) {
        return None;
    }
    let restart = host.context.container.map(|_| ", then create or start the container again");
    let summary = format!("load it and make its nodes{}", restart.unwrap_or_default());
    let finding = Finding::error(Code::UvmNotLoaded, "the nvidia_uvm kernel module is not loaded")
        .detail("majors", "/proc/devices does not list nvidia-uvm")
        .evidence(Evidence { has_nvidia_modprobe: host.context.has_nvidia_modprobe })
        .fix(on_host(host, &summary, [make_node(host, Devices::UVM)]));
    Some(if host.cuda_init().is_some() { finding } else { finding.likely() })
}
