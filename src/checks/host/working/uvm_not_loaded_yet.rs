//! `uvm-not-loaded`: `nvidia_uvm` is not loaded, and the first CUDA program should load it.

use crate::checks::host::fixes::make_node;
use crate::checks::{Code, Finding, Fix};
use crate::machine::host::{Devices, Host};

pub fn check(host: &Host) -> Option<Finding> {
    let majors = &host.devices.majors;
    (host.cuda().is_none() && majors.gpus().is_some() && majors.uvm().is_none()).then(|| {
        let message = "nvidia_uvm is not loaded yet; root or nvidia-modprobe loads it on demand";
        let load = Fix::new("load it now", [make_node(host, Devices::UVM)]);
        Finding::note(Code::UvmNotLoaded, message).fix(load)
    })
}
