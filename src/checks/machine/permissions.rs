//! The fix for a node that this user may not open, which depends on who made the node.

use super::remedies::{on_host, restart_proxmox_container};
use crate::checks::{Fix, Step};
use crate::machine::host::{Container, Host, Node};

const OPEN_TO_ALL: u32 = 0o006;

pub(super) fn open_up(host: &Host, node: &Node) -> Vec<Fix> {
    if node.permissions & OPEN_TO_ALL == OPEN_TO_ALL {
        let look = r#"findmnt --target "$1"; dmesg | grep -i -e apparmor -e avc:"#;
        let summary = "its mode is not the cause: look for a nodev mount, AppArmor or SELinux";
        return vec![Fix::new(summary, [Step::run_as_root(["sh", "-c", look, "sh", &node.path])])];
    }
    if is_proxmox_device_entry(host, node) {
        return vec![set_mode_of_device_entries(host)];
    }
    let parameter = |name| host.module.as_ref()?.parameters.get(name)?.parse::<u32>().ok();
    // The driver's libraries put back the mode that the module was given.
    let is_set_by_module = parameter("ModifyDeviceFiles") != Some(0)
        && parameter("DeviceFileMode").is_some_and(|mode| mode & OPEN_TO_ALL != OPEN_TO_ALL);
    if is_set_by_module {
        let group = parameter("DeviceFileGID")
            .filter(|group| *group != 0 && host.setting.container.is_none());
        let join = group.map(|group| {
            let script = format!(r#"sudo usermod -aG {group} "$(id -un)""#);
            Fix::new(
                "join the group that the driver admits, and log in again",
                [Step::run(["sh", "-c", &script])],
            )
        });
        let find = Step::run([
            "grep",
            "-rs",
            "NVreg_DeviceFileMode",
            "/etc/modprobe.d",
            "/usr/lib/modprobe.d",
        ]);
        let change = on_host(host, "set the option that this shows to 0666, then reboot", [find]);
        return join.into_iter().chain([change]).collect();
    }
    // Any other container's engine made its own copy of the node.
    let is_copy = host.setting.container.is_some() && node.mounted_from.is_none();
    let then = if is_copy { ", then start the container again" } else { "" };
    let summary = format!("open it to everyone, as the driver does by default{then}");
    vec![on_host(host, &summary, [Step::run_as_root(["chmod", "a+rw", &node.path])])]
}

/// For a `devN` entry Proxmox makes a node of its own, on a tmpfs. A mount entry binds the host's.
fn is_proxmox_device_entry(host: &Host, node: &Node) -> bool {
    host.setting.container == Some(Container::Lxc)
        && match &node.mounted_from {
            Some(source) => source.file_system == "tmpfs" && source.path == node.path,
            None => host.setting.proxmox_id.is_some(),
        }
}

fn set_mode_of_device_entries(host: &Host) -> Fix {
    let script = r#"pct config "$1" | sed -nE "s/,mode=[0-7]+|mode=[0-7]+,//; s#^(dev[0-9]+): (.*/dev/nvidia.*)#--\1 \2,mode=0666#p" | xargs pct set "$1""#;
    let id = host.setting.proxmox_id;
    let name = id.map_or("ID".into(), |id| id.to_string());
    let steps = [Step::run_as_root(["sh", "-c", script, "sh", &name])].into_iter();
    let rest = if id.is_some() { "" } else { ", with its id for ID, then stop and start it" };
    let summary = format!("add mode=0666 to its devN entries, which default to 0660{rest}");
    on_host(host, &summary, steps.chain(id.into_iter().flat_map(restart_proxmox_container)))
}
