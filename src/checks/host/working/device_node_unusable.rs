//! `device-node-unusable`: a device node cannot be opened, and CUDA works without it.

use crate::checks::host::shared::{Paths, device_node};
use crate::checks::{Code, Finding};
use crate::machine::host::{DeviceNode, Host};
use crate::text::list_first;

pub fn check(host: &Host) -> Option<Finding> {
    let is_unusable = |node: &&DeviceNode| {
        let fails_to_open = host.open_errno(&node.path).is_some_and(|errno| errno != 0);
        node.numbers.is_none() || (fails_to_open && !device_node::is_lost_gpu(host, &node.path))
    };
    let nodes = host.devices.nodes.iter().flatten().filter(is_unusable);
    let paths: Vec<_> = nodes.map(|node| node.path.as_str()).collect();
    let message = format!("{} cannot be used from here", list_first(&paths, 4));
    (!paths.is_empty())
        .then(|| Finding::note(Code::DeviceNodeUnusable, message).evidence(Paths { paths }))
}
