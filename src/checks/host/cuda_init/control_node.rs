//! `/dev/nvidiactl` cannot be used. [`device_node`] has the codes.

use super::{PossibleCause, knows_nodes};
use crate::checks::host::shared::device_node;
use crate::machine::host::Devices;

pub const CAUSE: PossibleCause = PossibleCause {
    name: "an unusable /dev/nvidiactl",
    results: &[100],
    can_check: knows_nodes,
    check: |host| device_node::check(host, Devices::CONTROL),
};
