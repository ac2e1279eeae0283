//! `container-without-gpu`: this container was started without any NVIDIA device node.

use serde::Serialize;

use super::PossibleCause;
use crate::checks::host::fixes;
use crate::checks::host::shared::missing_libcuda;
use crate::checks::{Code, Finding};
use crate::machine::host::{Container, Host, HostPlatform};

pub const CAUSE: PossibleCause =
    PossibleCause { name: "a container without its GPU", results: &[100], can_check, check };

#[derive(Serialize)]
struct Evidence {
    container: Container,
}

fn can_check(host: &Host) -> bool {
    let has_nvidia_nodes =
        matches!(host.context.platform, HostPlatform::Linux | HostPlatform::Gvisor);
    has_nvidia_nodes && host.devices.nodes.is_some() && host.context.container.is_some()
}

fn check(host: &Host) -> Option<Finding> {
    let container = host.context.container?;
    host.devices.nodes.as_ref()?.is_empty().then(|| {
        let message = "the host has an NVIDIA driver, but this container was started without a GPU";
        Finding::error(Code::ContainerWithoutGpu, message)
            .detail("nodes", "there is no /dev/nvidia*")
            .evidence(Evidence { container })
            .explains(missing_libcuda())
            .fixes(fixes::pass_devices(host, container))
    })
}
