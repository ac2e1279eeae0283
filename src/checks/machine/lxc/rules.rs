//! Nodes that the container's device rules shut out.

use itertools::Itertools;

use super::passthrough::{Defect, Passthrough, restart};
use super::stale;
use crate::checks::machine::evidence::Evidence;
use crate::checks::{Code, Finding, Fix, Severity, Step};
use crate::machine::host::{Cgroups, Devices, Numbers};
use crate::machine::lxc::{Dialect, Entry, Power, Rule, RuleEntry};
use crate::text::{list, some};

type Device = (String, Numbers);

pub(super) fn check(passthrough: &Passthrough) -> Vec<Defect> {
    let mut blocked = passthrough.wanted_devices();
    blocked.retain(|(_, numbers)| !passthrough.filter.allows(*numbers));
    let stale = stale::rules(passthrough);
    // Beside a blocked major that moves, the stale rules are the explanation.
    let has_moved = blocked.iter().any(|(_, numbers)| numbers.major != Devices::GPU_MAJOR);
    let (explaining, apart) = if has_moved { (stale, Vec::new()) } else { (Vec::new(), stale) };

    let mut faults = stale::check(passthrough, &apart);
    if !blocked.is_empty() {
        faults.insert(0, blocked_fault(passthrough, &blocked, &explaining));
    } else {
        faults.extend(hard_coded(passthrough).map(Defect::from));
    }
    faults
}

impl Passthrough<'_> {
    /// The nodes that CUDA needs, then NVIDIA's other nodes that are mounted.
    pub(super) fn wanted_devices(&self) -> Vec<Device> {
        let inside_folders =
            ["/dev/nvidia-caps/nvidia-cap1", "/dev/nvidia-caps-imex-channels/channel0"];
        let mounted = self.mounts.iter().map(|mount| mount.source.as_str());
        let mounted = mounted.chain(
            inside_folders
                .into_iter()
                .filter(|path| self.mount_of(path).is_some_and(|mount| mount.is_nvidia())),
        );
        let paths = [Devices::UVM, Devices::CONTROL].into_iter().chain(mounted).unique();
        let kept = paths.filter(|path| Devices::gpu_minor(path).is_none_or(|it| self.keeps(it)));
        kept.filter_map(|path| Some((path.into(), self.host.devices.majors.numbers_of(path)?)))
            .collect()
    }

    /// The rules under the keys that this host's cgroups ignore.
    fn ignored_rules(&self) -> Vec<RuleEntry<'_>> {
        let other = if self.version == Cgroups::V1 { Cgroups::V2 } else { Cgroups::V1 };
        let mut rules = self.config.rules(other);
        rules.retain(|it| it.allow && it.rule.major.is_some());
        rules
    }
}

fn blocked_fault(passthrough: &Passthrough, blocked: &[Device], stale: &[&RuleEntry]) -> Defect {
    let (path, numbers) = &blocked[0];
    let is_gpu = |(path, _): &&Device| Devices::gpu_minor(path).is_some();
    let gpus = passthrough.wanted_devices().iter().filter(is_gpu).count();
    let stops_cuda = [Devices::UVM, Devices::CONTROL].contains(&path.as_str())
        || (gpus > 0 && blocked.iter().filter(is_gpu).count() == gpus);
    let severity = if stops_cuda { Severity::Error } else { Severity::Warning };
    let message = format!("the device rules block {path}, which has major {}", numbers.major);

    let stale_entries = stale.iter().map(|it| it.entry).collect_vec();
    let ignored = passthrough.ignored_rules();
    let ignored =
        ignored.iter().filter(|it| blocked.iter().any(|(_, device)| it.rule.covers(*device)));
    let ignored = ignored.collect_vec();
    let needed = needed_rules(passthrough, blocked, &ignored, stale);
    let mut finding = Finding::new(severity, Code::LxcDeviceBlocked, message);
    finding =
        passthrough.point(finding, "at", &culprits(passthrough, blocked, &ignored, &stale_entries));
    if !ignored.is_empty() {
        let (version, prefix) = (passthrough.version, passthrough.version.lxc_prefix());
        finding = finding
            .detail("why", format!("the host has cgroup {version}, and reads only {prefix}"));
    }
    let is_uvm_alone =
        path == Devices::UVM && blocked.iter().all(|(_, it)| it.major != Devices::GPU_MAJOR);
    let others = blocked[1..].iter().map(|(path, _)| path);
    let effect =
        (path == Devices::UVM).then(|| "cuInit returns 999, though nvidia-smi may work".into());
    let finding = finding
        .details("why", stale.iter().map(|it| stale::owner_line(passthrough, it)).unique())
        .detail("host", host_majors(passthrough))
        .details("also", (blocked.len() > 1).then(|| format!("{} blocked", some(others, 4))))
        .details("needs", needed.iter().map(Rule::to_string))
        .details("so", effect)
        .evidence(Evidence::Blocked {
            blocked: blocked.iter().cloned().collect(),
            stale_majors: stale.iter().filter_map(|entry| entry.rule.major).unique().collect(),
            rules: needed.iter().map(Rule::to_string).collect(),
        })
        .fixes(lasting_cure(passthrough).filter(|_| is_uvm_alone));
    let finding = passthrough.unless_a_hook(Power::AddDevices, finding);
    let mut fault = stale::remove(passthrough, finding, stale);
    fault.edits.extend(needed.iter().map(|rule| passthrough.add_rule("allow", rule)));
    fault
}

/// The lines that best explain the block or, failing those, the mount that it defeats.
fn culprits<'a>(
    passthrough: &'a Passthrough,
    blocked: &[Device],
    ignored: &[&'a RuleEntry],
    stale: &[&'a Entry],
) -> Vec<&'a Entry> {
    let denials = blocked.iter().flat_map(|(_, device)| passthrough.filter.denials_of(*device));
    let denials = denials.collect_vec();
    let denials = passthrough.rules.iter().filter(|it| !it.allow && denials.contains(&&it.rule));
    let rules = denials.chain(ignored.iter().copied()).map(|it| it.entry);
    let mut entries = stale.iter().copied().chain(rules).collect_vec();
    if entries.is_empty() {
        entries.extend(passthrough.mount_of(&blocked[0].0).map(|mount| mount.entry));
    }
    entries
}

fn needed_rules(
    passthrough: &Passthrough,
    blocked: &[Device],
    ignored: &[&RuleEntry],
    stale: &[&RuleEntry],
) -> Vec<Rule> {
    let rules_for = |device: Numbers| {
        // Only the same rule cancels a denial. A GPU's rule names its minor, to give no other away.
        let meant = ignored.iter().map(|it| &it.rule).find(|rule| rule.covers(device));
        let meant = meant.filter(|_| passthrough.numa_node.is_none());
        let minor = (device.major == Devices::GPU_MAJOR).then_some(device.minor);
        let denials = passthrough.filter.denials_of(device).cloned().collect_vec();
        let allowance = meant.cloned().unwrap_or_else(|| Rule::character(device.major, minor));
        if denials.is_empty() { vec![allowance] } else { denials }
    };
    let mut rules =
        blocked.iter().flat_map(|(_, device)| rules_for(*device)).unique().collect_vec();

    // More stale majors than blocked ones means that the rest were for NVIDIA's other drivers.
    let moved = rules.iter().filter(|rule| rule.major != Some(Devices::GPU_MAJOR)).count();
    let has_more = stale.iter().map(|it| it.rule.major).unique().count() > moved;
    if has_more && !stale::may_be_anothers(passthrough) {
        let names = ["nvidia-caps", "nvidia-caps-imex-channels"];
        let majors = names.iter().filter_map(|name| passthrough.host.devices.majors.of(name));
        let shut = majors.filter(|&major| !passthrough.filter.allows(Numbers { major, minor: 0 }));
        rules.extend(shut.map(|major| Rule::character(major, None)));
    }
    rules.into_iter().unique().collect()
}

fn host_majors(passthrough: &Passthrough) -> String {
    let majors = passthrough.host.devices.majors.dynamic();
    let majors = majors.map(|(major, name)| format!("{major} for {name}"));
    format!(
        "has {}",
        list([format!("{} for the GPUs", Devices::GPU_MAJOR)].into_iter().chain(majors))
    )
}

fn hard_coded(passthrough: &Passthrough) -> Option<Finding> {
    let major = passthrough.host.devices.majors.uvm().filter(|_| passthrough.filter.is_closed())?;
    let rule = passthrough.rules.iter().find(|it| it.allow && it.rule.major == Some(major))?;
    let message = format!("nvidia-uvm is allowed by its major, {major}, which a reboot may change");
    let finding =
        passthrough.point(Finding::note(Code::LxcMajorHardCoded, message), "at", &[rule.entry]);
    Some(finding.fix(lasting_cure(passthrough)?))
}

/// Has the major looked up at each start. None if it already is.
fn lasting_cure(passthrough: &Passthrough) -> Option<Fix> {
    let (config, nodes) = (passthrough.config, [Devices::UVM, Devices::UVM_TOOLS]);
    let by_path = config
        .rule_entries(passthrough.version)
        .any(|(it, _)| it.line.value.starts_with(Devices::UVM));
    if by_path || passthrough.mount_of(Devices::UVM).is_some_and(|mount| mount.is_device_entry()) {
        return None;
    }
    if config.instance.is_some() {
        return Some(Fix::advice(
            "for good, replace these lines and their mounts with a `gpu` device, whose majors are \
             looked up at each start",
        ));
    }
    if config.dialect == Dialect::Plain {
        let key = format!("{}.allow", passthrough.version.lxc_prefix());
        let rule = |node| {
            Step::append_line(&config.path, config.dialect.spell(&key, &format!("{node} rwm")))
        };
        let steps = nodes.map(rule).into_iter().chain(restart(config));
        return Some(Fix::new(
            "for good, allow the nodes by path, which LXC looks up at each start",
            steps,
        ));
    }
    let entries = config.free_device_keys().zip(nodes.map(|node| format!("{node},mode=0666")));
    let summary = "for good, replace their lxc.mount.entry lines with devN entries, whose major \
                   Proxmox looks up at each start";
    let Some(id) = config.proxmox_id() else {
        let lines = entries.map(|(key, value)| format!("`{key}: {value}`"));
        return Some(Fix::advice(format!("{summary}: {}", list(lines))));
    };
    let options = entries.flat_map(|(key, value)| [format!("--{key}"), value]);
    let set = ["pct".into(), "set".into(), id.to_string()].into_iter().chain(options);
    Some(Fix::new(summary, [Step::run_as_root(set)].into_iter().chain(restart(config))))
}
