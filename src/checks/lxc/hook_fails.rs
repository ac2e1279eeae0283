//! `lxc-hook-fails`: LXC's `nvidia` hook exits with an error, so the container does not start.

use super::{Passthrough, Start};
use crate::checks::{Code, Finding, Fix, Step};

const TOOLS: &str = "libnvidia-container-tools";

pub fn check(passthrough: &Passthrough) -> Option<Finding> {
    let (config, hook) = (passthrough.config, passthrough.nvidia_hook.as_ref()?);
    let (why, fix) = if !config.is_unprivileged() {
        ("in a privileged container", remove_hook(passthrough))
    } else if config.lacks_container_cli {
        let install = Step::SystemInstall { debian: TOOLS.into(), fedora: TOOLS.into() };
        ("without nvidia-container-cli", Fix::new("install it on the host", [install]))
    } else {
        return None;
    };
    let message = format!("NVIDIA's hook fails {why}, so the container does not start");
    let finding = Finding::error(Code::LxcHookFails, message).evidence(Start { stops_start: true });
    Some(passthrough.locate(finding, "at", &[hook.entry]).fix(fix))
}

fn remove_hook(passthrough: &Passthrough) -> Fix {
    let Some(client) = passthrough.client().filter(|it| it.0.is_enabled("nvidia.runtime")) else {
        let advice = "remove the hook and mount the nodes, or make the container unprivileged";
        return Fix::advice(advice);
    };
    let turn_off = client.set("nvidia.runtime", "false");
    Fix::new("turn it off, and install the driver's libraries inside", [turn_off])
}
