//! `uvm-not-ready-at-boot`: containers start at boot before anything makes `/dev/nvidia-uvm`.

use crate::checks::host::fixes::mknod_script;
use crate::checks::host::shared::Paths;
use crate::checks::{Code, Finding, Fix, Step};
use crate::machine::host::{Devices, DriverInstallation, Host};
use crate::text::{list, list_first};

const UNIT: &str = "nvidia-uvm-nodes.service";

pub fn check(host: &Host, installation: &DriverInstallation) -> Option<Finding> {
    let boot = &installation.uvm_at_boot;
    let message = match &boot.listed_in {
        _ if boot.containers.is_empty() || boot.made_by.is_some() => return None,
        Some(_) => "at boot, nothing will make /dev/nvidia-uvm before the containers start",
        None => "at boot, nothing will load nvidia_uvm before the containers start",
    };
    let loaded_by = boot.listed_in.as_ref();
    let searched = "udev's rules, enabled units, @reboot jobs, rc.local and pre-start hooks";
    let finding = Finding::warning(Code::UvmNotReadyAtBoot, message)
        .detail("needed by", list_first(&boot.containers, 4))
        .details("but", loaded_by.map(|it| format!("{it} loads the module, which makes no node")))
        .detail("looked in", searched)
        .details("not read", (!boot.unread.is_empty()).then(|| list(&boot.unread)))
        .evidence(Paths { paths: boot.containers.iter().map(String::as_str).collect() });
    Some(finding.likely().fix(install_unit(host)))
}

fn install_unit(host: &Host) -> Fix {
    let make_uvm_nodes = match host.context.has_nvidia_modprobe {
        true => "ExecStart=nvidia-modprobe -u -c 0".into(),
        // A unit file escapes `$` by doubling it.
        false => format!("ExecStart=sh -c '{}'", mknod_script(Devices::UVM).replace('$', "$$")),
    };
    let lines = [
        "[Unit]",
        "Before=pve-guests.service lxc.service incus.service docker.service podman-restart.service",
        "[Service]",
        "Type=oneshot",
        // This makes the GPUs' own nodes.
        "ExecStart=-nvidia-smi -L",
        &make_uvm_nodes,
        "[Install]",
        "WantedBy=multi-user.target",
    ];
    let script = format!(r#"printf "%s\n" "$@" >/etc/systemd/system/{UNIT}"#);
    let write = Step::run_as_root(["sh", "-c", &script, "sh"].into_iter().chain(lines));
    let enable = Step::run_as_root(["systemctl", "enable", UNIT]);
    Fix::new("make the nodes at each boot, before any container", [write, enable])
}
