//! Nodes that CUDA needs and the container does not get, or that the host cannot give it.

use itertools::Itertools;

use super::evidence::ContainerEvidence;
use super::nvidia_hook;
use super::passthrough::{Defect, Passthrough, restart};
use crate::checks::machine::evidence::Evidence;
use crate::checks::machine::remedies::make_node;
use crate::checks::{Code, Confidence, Finding, Fix, Step};
use crate::machine::host::Devices;
use crate::machine::lxc::{Edit, Mount, Power, Route};
use crate::text::list;

pub(super) fn check(passthrough: &Passthrough) -> Vec<Defect> {
    let mut faults = Vec::from_iter(uvm_not_loaded(passthrough).map(Defect::from));
    faults.extend(unfit_on_host(passthrough).map(Defect::from));
    faults.extend(missing(passthrough).or_else(|| no_gpu(passthrough).map(Defect::from)));
    faults
}

impl Passthrough<'_> {
    pub(super) fn mount_of(&self, path: &str) -> Option<&Mount<'_>> {
        self.mounts.iter().find(|mount| mount.provides(path))
    }

    /// Entries that pass these nodes, in the style that the file already uses.
    fn entries_passing(&self, paths: &[&str]) -> Vec<(String, String)> {
        if self.mounts.iter().any(|mount| mount.is_nvidia() && mount.is_device_entry()) {
            let values = paths.iter().map(|path| format!("{path},mode=0666"));
            return self.config.free_device_keys().zip(values).collect();
        }
        let value = |path: &str| format!("{path} {} none bind,optional,create=file", &path[1..]);
        paths.iter().map(|path| ("lxc.mount.entry".into(), value(path))).collect()
    }

    /// Commands that pass these nodes, for when that is the user's decision and not an edit.
    fn pass(&self, summary: &str, paths: &[&str]) -> Fix {
        let config = self.config;
        let steps = match config.proxmox_id() {
            _ if let Some(client) = self.client() => {
                paths.iter().map(|it| client.add_node(it)).collect()
            }
            Some(id) => {
                let options = config.free_device_keys().zip(paths);
                let options = options
                    .flat_map(|(key, path)| [format!("--{key}"), format!("{path},mode=0666")]);
                vec![Step::run_as_root(
                    ["pct".into(), "set".into(), id.to_string()].into_iter().chain(options),
                )]
            }
            None => {
                let lines = self.entries_passing(paths).into_iter();
                lines
                    .map(|(key, value)| {
                        Step::append_line(&config.path, config.dialect.spell(&key, &value))
                    })
                    .collect()
            }
        };
        Fix::new(summary, steps.into_iter().chain(restart(config)))
    }

    /// For what the host lacks, and these mounts need.
    fn unless_a_hook_is_in_time(&self, mounts: &[&Mount], finding: Finding) -> Finding {
        if mounts.iter().any(|mount| mount.precedes_hooks()) {
            return finding;
        }
        self.unless_a_hook_makes_it(Power::PrepareHost, finding)
    }
}

fn uvm_not_loaded(passthrough: &Passthrough) -> Option<Finding> {
    let message = "the host has not loaded nvidia_uvm, and a container cannot load it";
    let fix = Fix::new(
        "load it now, and at each boot before containers start",
        [make_node(passthrough.host, Devices::UVM)],
    );
    passthrough.host.devices.majors.uvm().is_none().then(|| {
        let finding = Finding::error(Code::UvmNotLoaded, message);
        let finding = finding.detail("majors", "/proc/devices does not list nvidia-uvm").fix(fix);
        passthrough.unless_a_hook_is_in_time(passthrough.mount_of(Devices::UVM).as_slice(), finding)
    })
}

/// A mount hands on the host's node as it is, or fails without one.
fn unfit_on_host(passthrough: &Passthrough) -> Option<Finding> {
    let devices = &passthrough.host.devices;
    devices.nodes.as_ref()?;
    let is_unfit = |mount: &&Mount| {
        let Some(expected) = devices.majors.numbers_of(&mount.source) else { return false };
        let is_needed = Devices::cuda_opens(&mount.source);
        match devices.node(&mount.source) {
            _ if mount.has_own_numbers() => false,
            _ if Devices::gpu_minor(&mount.source).is_some_and(|it| !passthrough.keeps(it)) => {
                false
            }
            Some(node) => is_needed && node.numbers.is_some_and(|found| found != expected),
            None => is_needed || !mount.optional,
        }
    };
    let unfit = passthrough.mounts.iter().filter(is_unfit).collect_vec();
    let (code, state) = match devices.node(&unfit.first()?.source) {
        Some(_) => (Code::DeviceNodeStale, "has the wrong numbers"),
        None => (Code::DeviceNodeMissing, "does not exist"),
    };
    let finding = Finding::error(code, format!("on the host, {} {state}", unfit[0].source));
    let steps = unfit.iter().map(|mount| make_node(passthrough.host, &mount.source)).dedup();
    let steps = steps.chain(restart(passthrough.config));
    let entries =
        unfit.iter().map(|mount| mount.entry).unique_by(|it| &raw const **it).collect_vec();
    let fix = Fix::new("make the nodes now, and at each boot before containers start", steps);
    let stops_start = unfit.iter().any(|it| !it.optional && devices.node(&it.source).is_none());
    let finding = finding.evidence(ContainerEvidence::Start { stops_start });
    let finding = passthrough.point(finding, "mount", &entries).fix(fix);
    Some(passthrough.unless_a_hook_is_in_time(&unfit, finding))
}

fn missing(passthrough: &Passthrough) -> Option<Defect> {
    let is_missing = |path: &&str| passthrough.mount_of(path).is_none();
    let needed = [Devices::CONTROL, Devices::UVM].into_iter().filter(is_missing).collect_vec();
    if needed.is_empty() {
        return None;
    }
    if let Some(hook) = &passthrough.nvidia_hook {
        return Some(nvidia_hook::no_compute(passthrough, hook));
    }
    let tools = needed.contains(&Devices::UVM).then_some(Devices::UVM_TOOLS).filter(is_missing);
    let nodes = [&needed[..], tools.as_slice()].concat();
    let added = passthrough.entries_passing(&nodes);
    let spelled = added.iter().map(|(key, value)| passthrough.config.dialect.spell(key, value));
    // Root in a privileged container may make the nodes itself. No other user can.
    let sure =
        if passthrough.config.is_unprivileged() { Confidence::Certain } else { Confidence::Likely };
    let message = format!("the container does not get {}, which CUDA needs", list(&needed));
    let finding = Finding::error(Code::LxcMountMissing, message).confidence(sure);
    let spelled = spelled.filter(|_| passthrough.client().is_none());
    let finding = passthrough.point(finding, "at", &[]).details("needs", spelled);
    let finding = finding
        .evidence(Evidence::Paths { paths: needed.iter().map(ToString::to_string).collect() });
    // A hook's mknod fails on a path that is mounted already, and that stops the start.
    if passthrough.has_unknown_hook(Power::AddDevices) {
        let fix = passthrough.pass("if the hook does not make the nodes, pass them", &nodes);
        return Some(
            passthrough.unless_a_hook_makes_it(Power::AddDevices, finding.fix(fix)).into(),
        );
    }
    if passthrough.client().is_some() {
        return Some(finding.fix(passthrough.pass("pass the nodes", &nodes)).into());
    }
    let edits = added.into_iter().map(|(key, value)| Edit::Add { key, value }).collect();
    Some(Defect { finding, edits })
}

/// Which GPU to give is the user's choice, so there is no edit.
fn no_gpu(passthrough: &Passthrough) -> Option<Finding> {
    let pci = &passthrough.host.pci;
    let card = pci.bound().filter(|card| card.minor.is_some()).min_by_key(|card| card.minor)?;
    let first = Devices::gpu_path(card.minor?);
    let asks_for_one = passthrough.nvidia_hook.iter().any(|hook| hook.names().next().is_some())
        || passthrough.devices().any(|(_, device)| device.is_for_nvidia(pci));
    if asks_for_one
        || passthrough.gpu_mounts().next().is_some()
        || passthrough.mount_of(&first).is_some()
    {
        return None;
    }
    let message = "the container gets the driver's nodes, but no GPU";
    // NVIDIA's hook alone is often shared by containers that only need the driver's libraries.
    let mut nvidias = passthrough.mounts.iter().filter(|mount| mount.is_nvidia());
    let finding = match passthrough.nvidia_hook.is_some()
        && nvidias.all(|mount| mount.route == Route::Hook)
    {
        true => Finding::warning(Code::LxcMountMissing, message),
        false => Finding::error(Code::LxcMountMissing, message),
    };
    let finding = passthrough.point(finding, "at", &[]).detail("mounts", "no /dev/nvidiaN");
    let summary = "pass one, such as the first";
    let finding = finding.fix(match passthrough.client() {
        Some(client) => Fix::new(summary, [client.add_gpu(card), client.restart()]),
        None => passthrough.pass(summary, &[&first]),
    });
    Some(passthrough.unless_a_hook_makes_it(Power::AddDevices, finding))
}
