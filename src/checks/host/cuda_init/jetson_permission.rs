//! `device-permission`: on a Jetson, this user may not open `/dev/nvmap`.

use serde::Serialize;

use super::PossibleCause;
use crate::checks::{Code, Finding, Fix, Step};
use crate::machine::host::{DeviceNode, Devices, Host, HostPlatform};

pub const CAUSE: PossibleCause = PossibleCause {
    name: "no access to /dev/nvmap",
    results: &[100, 801, 999],
    can_check: |host| host.context.platform == HostPlatform::Jetson,
    check,
};

#[derive(Serialize)]
struct Evidence<'a> {
    node: Option<&'a DeviceNode>,
}

fn check(host: &Host) -> Option<Finding> {
    (host.open_errno(Devices::JETSON)? == libc::EACCES).then(|| {
        let join = Step::run(["sh", "-c", r#"sudo usermod -aG video "$(id -un)""#]);
        Finding::error(Code::DevicePermission, "this user may not open /dev/nvmap")
            .detail("open", "EACCES")
            .evidence(Evidence { node: host.devices.node(Devices::JETSON) })
            .fix(Fix::new("join the video group, and log in again", [join]))
    })
}
