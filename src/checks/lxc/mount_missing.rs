//! `lxc-mount-missing`: the container does not get a node that CUDA needs, or gets no GPU.

use itertools::Itertools;

use super::{Passthrough, fixes};
use crate::checks::host::shared::Paths;
use crate::checks::{Code, Finding, Fix, Severity, Step};
use crate::machine::host::Devices;
use crate::machine::lxc::{ConfigEdit, HookEffect, MountRoute, NvidiaHook};
use crate::text::list;

pub fn check(passthrough: &Passthrough) -> Option<Finding> {
    let mut missing = vec![Devices::CONTROL, Devices::UVM];
    missing.retain(|path| passthrough.find_mount(path).is_none());
    match &passthrough.nvidia_hook {
        _ if missing.is_empty() => no_gpu(passthrough),
        Some(hook) => Some(no_compute_capability(passthrough, hook)),
        None => Some(missing_nodes(passthrough, missing)),
    }
}

fn missing_nodes(passthrough: &Passthrough, missing: Vec<&str>) -> Finding {
    let config = passthrough.config;
    let mut nodes = missing.clone();
    if missing.contains(&Devices::UVM) && passthrough.find_mount(Devices::UVM_TOOLS).is_none() {
        nodes.push(Devices::UVM_TOOLS);
    }
    let entries = new_entries(passthrough, &nodes);
    let lines = entries.iter().map(|(key, value)| config.dialect.format_entry(key, value));
    let message = format!("the container does not get {}, which CUDA needs", list(&missing));
    let severity = passthrough.missing_node_severity(HookEffect::AddDevices);
    let finding = passthrough
        .locate(Finding::new(severity, Code::LxcMountMissing, message), "at", &[])
        .details("needs", lines.filter(|_| passthrough.client().is_none()))
        .evidence(Paths { paths: missing });
    // Root in a privileged container may make the nodes itself. No other user can.
    let finding = if config.is_unprivileged() { finding } else { finding.likely() };
    if passthrough.has_unknown_hook(HookEffect::AddDevices) {
        // A hook's mknod fails on a path that is mounted already, and that stops the start.
        let fix = pass_nodes(passthrough, "if the hook does not make the nodes, pass them", &nodes);
        passthrough.likely_if_a_hook_can(HookEffect::AddDevices, finding.fix(fix))
    } else if passthrough.client().is_some() {
        finding.fix(pass_nodes(passthrough, "pass the nodes", &nodes))
    } else {
        finding.config_edits(entries.into_iter().map(|(key, value)| ConfigEdit::Add { key, value }))
    }
}

/// Builds the finding for a container whose `nvidia` hook leaves `/dev/nvidia-uvm` out.
fn no_compute_capability(passthrough: &Passthrough, hook: &NvidiaHook) -> Finding {
    let capabilities = &hook.capabilities;
    let others = if capabilities.value.is_empty() { "utility" } else { capabilities.value };
    let message = format!("the container does not get {}, which CUDA needs", Devices::UVM);
    let entry = capabilities.entry.unwrap_or(hook.entry);
    let finding = passthrough
        .locate(Finding::error(Code::LxcMountMissing, message), "at", &[entry])
        .detail("why", "NVIDIA's hook gives that node, and libcuda, only for `compute`")
        .evidence(Paths { paths: vec![Devices::UVM] });
    let is_instance_setting = capabilities.entry.is_some_and(|entry| entry.line.number == 0);
    if let Some(client) = passthrough.client().filter(|_| is_instance_setting) {
        let set = client.set("nvidia.driver.capabilities", &format!("compute,{others}"));
        return finding.fix(Fix::new("ask for it", [set, client.restart()]));
    }
    let value = format!("{}=compute,{others}", capabilities.name);
    finding.config_edits([
        match capabilities.entry.filter(|it| passthrough.config.is_in_main_file(it)) {
            Some(entry) => fixes::replace_value(entry, value),
            None => ConfigEdit::Add { key: "lxc.environment".into(), value },
        },
    ])
}

/// The finding has no edit, since the user must choose which GPU to pass.
fn no_gpu(passthrough: &Passthrough) -> Option<Finding> {
    let (pci, hook) = (&passthrough.host.pci, passthrough.nvidia_hook.as_ref());
    let card = pci.bound().filter(|card| card.minor.is_some()).min_by_key(|card| card.minor)?;
    let first = Devices::gpu_path(card.minor?);
    if hook.is_some_and(|hook| hook.gpu_names().next().is_some())
        || passthrough.devices().any(|(_, device)| device.is_for_nvidia(pci))
        || passthrough.gpu_mounts().next().is_some()
        || passthrough.find_mount(&first).is_some()
    {
        return None;
    }
    // NVIDIA's hook alone is often shared by containers that only need the driver's libraries.
    let mut mounts = passthrough.mounts.iter().filter(|mount| mount.is_nvidia());
    let severity = match hook.is_some() && mounts.all(|mount| mount.route == MountRoute::Hook) {
        true => Severity::Warning,
        false => passthrough.missing_node_severity(HookEffect::AddDevices),
    };
    let summary = "pass one, such as the first";
    let fix = match passthrough.client() {
        Some(client) => Fix::new(summary, [client.add_gpu(card), client.restart()]),
        None => pass_nodes(passthrough, summary, &[&first]),
    };
    let message = "the container gets the driver's nodes, but no GPU";
    let finding =
        passthrough.locate(Finding::new(severity, Code::LxcMountMissing, message), "at", &[]);
    let finding = finding.detail("mounts", "no /dev/nvidiaN").fix(fix);
    Some(passthrough.likely_if_a_hook_can(HookEffect::AddDevices, finding))
}

/// Returns the keys and values that pass these nodes, in the style that the file already uses.
fn new_entries(passthrough: &Passthrough, paths: &[&str]) -> Vec<(String, String)> {
    if passthrough.mounts.iter().any(|mount| mount.is_nvidia() && mount.is_device_entry()) {
        return fixes::device_entries(passthrough.config, paths);
    }
    let value = |path: &str| format!("{path} {} none bind,optional,create=file", &path[1..]);
    paths.iter().map(|path| ("lxc.mount.entry".into(), value(path))).collect()
}

/// Returns commands that pass these nodes, for when that is the user's decision and not an edit.
fn pass_nodes(passthrough: &Passthrough, summary: &str, paths: &[&str]) -> Fix {
    let config = passthrough.config;
    let append = |(key, value): &(String, String)| {
        Step::append_line(&config.path, config.dialect.format_entry(key, value))
    };
    let steps = match (passthrough.client(), config.proxmox_id()) {
        (Some(client), _) => paths.iter().map(|path| client.add_node(path)).collect_vec(),
        (None, Some(id)) => vec![fixes::pct_set(id, fixes::device_entries(config, paths))],
        (None, None) => new_entries(passthrough, paths).iter().map(append).collect(),
    };
    fixes::then_restart(config, summary, steps)
}
