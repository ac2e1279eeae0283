//! `no-driver`: WSL has no GPU, since Windows has no driver or the container lacks the node.

use serde::Serialize;

use super::{PossibleCause, is_wsl};
use crate::checks::host::fixes;
use crate::checks::host::shared::missing_libcuda;
use crate::checks::{Code, Finding};
use crate::machine::host::{Devices, Host};

pub const CAUSE: PossibleCause =
    PossibleCause { name: "no Windows driver", results: &[100], can_check: is_wsl, check };

#[derive(Serialize)]
struct Evidence {
    node: &'static str,
}

fn check(host: &Host) -> Option<Finding> {
    let fixes = match host.context.container {
        Some(container) => fixes::pass_devices(host, container),
        None => vec![fixes::install_windows_driver()],
    };
    (host.devices.nodes.is_some() && host.devices.node(Devices::WSL).is_none()).then(|| {
        Finding::error(Code::NoDriver, "WSL has no GPU to offer")
            .detail("node", "/dev/dxg is absent")
            .evidence(Evidence { node: Devices::WSL })
            .explains(missing_libcuda())
            .fixes(fixes)
    })
}
