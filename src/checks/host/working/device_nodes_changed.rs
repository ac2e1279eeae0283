//! `device-nodes-changed`: NVIDIA's libraries made device nodes while the probes ran.

use crate::checks::host::shared::Paths;
use crate::checks::{Code, Finding};
use crate::machine::host::Host;
use crate::text::list_first;

pub fn check(host: &Host) -> Option<Finding> {
    let before = host.nodes_before_probes.as_ref()?;
    let changed = host.devices.nodes.iter().flatten().filter(|node| !before.contains(node));
    let paths: Vec<_> = changed.map(|node| node.path.as_str()).collect();
    (!paths.is_empty()).then(|| {
        let message =
            format!("NVIDIA's libraries made {} during this check", list_first(&paths, 4));
        Finding::note(Code::DeviceNodesChanged, message)
            .detail("so", "a container that started earlier does not have them")
            .evidence(Paths { paths })
    })
}
