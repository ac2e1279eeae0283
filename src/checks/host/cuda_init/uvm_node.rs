//! `/dev/nvidia-uvm` cannot be used. [`device_node`] has the codes.

use super::{PossibleCause, knows_nodes};
use crate::checks::host::shared::device_node;
use crate::machine::host::Devices;

pub const CAUSE: PossibleCause = PossibleCause {
    name: "an unusable /dev/nvidia-uvm",
    results: &[3, 304, 999],
    can_check: |host| knows_nodes(host) && host.devices.majors.uvm().is_some(),
    check: |host| device_node::check(host, Devices::UVM),
};
