//! No `/dev/nvidiaN` can be used. [`device_node`] has the codes.

use itertools::Itertools;

use super::{PossibleCause, knows_nodes};
use crate::checks::Finding;
use crate::checks::host::shared::device_node;
use crate::machine::host::{Devices, Host};

pub const CAUSE: PossibleCause = PossibleCause {
    name: "unusable GPU nodes",
    results: &[100, 101, 999],
    can_check: knows_nodes,
    check,
};

/// One usable GPU is enough, since a container or a job is often given only some.
fn check(host: &Host) -> Option<Finding> {
    let minors = host.pci.bound().filter_map(|card| card.minor).sorted();
    let paths = minors.map(Devices::gpu_path).collect_vec();
    if paths.iter().any(|path| device_node::check(host, path).is_none()) {
        return None;
    }
    let present = paths.iter().find(|path| host.devices.node(path).is_some());
    device_node::check(host, present.or(paths.first())?)
}
