//! `lxc-major-hard-coded`: a rule allows `nvidia-uvm` by a major that a reboot may change.

use super::{Passthrough, fixes};
use crate::checks::{Code, Finding, Fix, Step};
use crate::machine::host::Devices;
use crate::machine::lxc::{DeviceMount, Dialect};
use crate::text::list;

pub fn check(passthrough: &Passthrough) -> Option<Finding> {
    let filter = &passthrough.filter;
    if !filter.requires_allow_rule() || !passthrough.blocked_nodes(filter).is_empty() {
        return None;
    }
    let major = passthrough.host.devices.majors.uvm()?;
    let rule = passthrough.rules_allowing(major).next()?;
    let message = format!("nvidia-uvm is allowed by its major, {major}, which a reboot may change");
    let finding = Finding::note(Code::LxcMajorHardCoded, message).fix(permanent_fix(passthrough)?);
    Some(passthrough.locate(finding, "at", &[rule.entry]))
}

/// Returns the fix that has the major looked up at each start, or `None` if it already is.
pub(super) fn permanent_fix(passthrough: &Passthrough) -> Option<Fix> {
    let (config, nodes) = (passthrough.config, [Devices::UVM, Devices::UVM_TOOLS]);
    let mut rules = config.rule_entries(passthrough.cgroups);
    if rules.any(|(entry, _)| entry.line.value.starts_with(Devices::UVM))
        || passthrough.find_mount(Devices::UVM).is_some_and(DeviceMount::is_device_entry)
    {
        return None;
    }
    if config.instance.is_some() {
        let advice = "for good, replace these lines and their mounts with a `gpu` device, whose \
                      majors are looked up at each start";
        return Some(Fix::advice(advice));
    }
    if config.dialect == Dialect::Plain {
        let key = format!("{}.allow", passthrough.cgroups.lxc_prefix());
        let lines = nodes.map(|node| config.dialect.format_entry(&key, &format!("{node} rwm")));
        let steps = lines.map(|line| Step::append_line(&config.path, line));
        let summary = "for good, allow the nodes by path, which LXC looks up at each start";
        return Some(fixes::then_restart(config, summary, steps));
    }
    let entries = fixes::device_entries(config, &nodes);
    let summary = "for good, replace their lxc.mount.entry lines with devN entries, whose major \
                   Proxmox looks up at each start";
    let Some(id) = config.proxmox_id() else {
        let lines = entries.iter().map(|(key, value)| format!("`{key}: {value}`"));
        return Some(Fix::advice(format!("{summary}: {}", list(lines))));
    };
    Some(fixes::then_restart(config, summary, [fixes::pct_set(id, entries)]))
}
