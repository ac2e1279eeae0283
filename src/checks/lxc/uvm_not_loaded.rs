//! `uvm-not-loaded`: the host has not loaded `nvidia_uvm`, which a container cannot load.

use super::{Passthrough, host_node_unusable};
use crate::checks::host::fixes::make_node;
use crate::checks::{Code, Finding, Fix};
use crate::machine::host::Devices;

pub fn check(passthrough: &Passthrough) -> Option<Finding> {
    passthrough.host.devices.majors.uvm().is_none().then(|| {
        let message = "the host has not loaded nvidia_uvm, and a container cannot load it";
        let load = make_node(passthrough.host, Devices::UVM);
        let mount = passthrough.find_mount(Devices::UVM);
        host_node_unusable::unless_a_hook_runs_first(passthrough, mount.as_slice(), |severity| {
            Finding::new(severity, Code::UvmNotLoaded, message)
                .detail("majors", "/proc/devices does not list nvidia-uvm")
                .fix(Fix::new("load it now, and at each boot before containers start", [load]))
        })
    })
}
