//! The fixes for a node that this user may not open, which depend on who made the node.

use super::{on_host, restart_proxmox_container};
use crate::checks::{Fix, Step};
use crate::machine::host::{Container, DeviceNode, Host};

const OPEN_TO_ALL: u32 = 0o006;

pub fn grant_access(host: &Host, node: &DeviceNode) -> Vec<Fix> {
    if node.permissions & OPEN_TO_ALL == OPEN_TO_ALL {
        let inspect = r#"findmnt --target "$1"; dmesg | grep -i -e apparmor -e avc:"#;
        let summary = "its mode is not the cause: look for a nodev mount, AppArmor or SELinux";
        let inspect = Step::run_as_root(["sh", "-c", inspect, "sh", &node.path]);
        return vec![Fix::new(summary, [inspect])];
    }
    if is_proxmox_device_entry(host, node) {
        return vec![set_mode_of_device_entries(host)];
    }
    let parameter = |name| host.module.as_ref()?.parameters.get(name)?.parse::<u32>().ok();
    // The driver's libraries put back the mode that the module was given.
    let is_set_by_module = parameter("ModifyDeviceFiles") != Some(0)
        && parameter("DeviceFileMode").is_some_and(|mode| mode & OPEN_TO_ALL != OPEN_TO_ALL);
    if is_set_by_module {
        let group = parameter("DeviceFileGID").filter(|group| *group != 0);
        let join = group.filter(|_| host.context.container.is_none()).map(|group| {
            let join = Step::run(["sh", "-c", &format!(r#"sudo usermod -aG {group} "$(id -un)""#)]);
            Fix::new("join the group that the driver admits, and log in again", [join])
        });
        let option = "NVreg_DeviceFileMode";
        let find = Step::run(["grep", "-rs", option, "/etc/modprobe.d", "/usr/lib/modprobe.d"]);
        let change =
            on_host(host, "set the option that this command shows to 0666, then reboot", [find]);
        return join.into_iter().chain([change]).collect();
    }
    // Unless the node is mounted, the container's engine made its own copy.
    let is_copy = host.context.container.is_some() && node.mounted_from.is_none();
    let then = if is_copy { ", then start the container again" } else { "" };
    let summary = format!("open it to everyone, as the driver does by default{then}");
    vec![on_host(host, &summary, [Step::run_as_root(["chmod", "a+rw", &node.path])])]
}

/// Returns whether the node comes from a `devN` entry, for which Proxmox makes a node of its own on
/// a tmpfs. A mount entry binds the host's node instead.
fn is_proxmox_device_entry(host: &Host, node: &DeviceNode) -> bool {
    host.context.container == Some(Container::Lxc)
        && match &node.mounted_from {
            Some(source) => source.file_system == "tmpfs" && source.path == node.path,
            None => host.context.proxmox_id.is_some(),
        }
}

fn set_mode_of_device_entries(host: &Host) -> Fix {
    let script = r#"pct config "$1" | sed -nE "s/,mode=[0-7]+|mode=[0-7]+,//; s#^(dev[0-9]+): (.*/dev/nvidia.*)#--\1 \2,mode=0666#p" | xargs pct set "$1""#;
    let id = host.context.proxmox_id;
    let name = id.map_or("ID".into(), |id| id.to_string());
    let steps = [Step::run_as_root(["sh", "-c", script, "sh", &name])].into_iter();
    let rest = if id.is_some() { "" } else { ", with its id for ID, then stop and start it" };
    let summary = format!("add mode=0666 to its devN entries, which default to 0660{rest}");
    on_host(host, &summary, steps.chain(id.into_iter().flat_map(restart_proxmox_container)))
}
