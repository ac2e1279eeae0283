//! A container's configuration on its host, and the helpers that point a finding at its lines.

use itertools::Itertools;
use serde::Serialize;

use super::client::Client;
use crate::checks::{Finding, Severity};
use crate::machine::host::{Card, CgroupVersion, DeviceNumbers, Devices, Host};
use crate::machine::lxc::incus::InstanceDevice;
use crate::machine::lxc::{
    Config, ConfigEntry, DeviceFilter, DeviceMount, HookEffect, Interpretation, NvidiaHook,
    RuleEntry,
};
use crate::source::paths;

/// The path of a device node, and the numbers that the host's driver has for it.
pub type WantedNode = (String, DeviceNumbers);

/// A configuration, as it would take effect on this host.
pub struct Passthrough<'a> {
    pub config: &'a Config,
    pub host: &'a Host,
    pub cgroups: CgroupVersion,
    /// The device filter that the rules were meant to make, despite any mistake of syntax.
    pub filter: DeviceFilter,
    pub mounts: Vec<DeviceMount<'a>>,
    pub rules: Vec<RuleEntry<'a>>,
    pub nvidia_hook: Option<NvidiaHook<'a>>,
    /// The only NUMA node whose GPUs the container should keep.
    pub numa_node: Option<u32>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Evidence<'a> {
    Lines { lines: Vec<Line> },
    Hooks { unknown_hooks: Vec<&'a str> },
}

/// The evidence of whether a problem keeps the container from starting.
#[derive(Serialize)]
pub struct Start {
    pub stops_start: bool,
}

#[derive(Serialize)]
struct Line {
    path: String,
    line: usize,
}

impl<'a> Passthrough<'a> {
    pub fn new(config: &'a Config, host: &'a Host, numa_node: Option<u32>) -> Self {
        let cgroups = host.context.cgroups.unwrap_or(CgroupVersion::V2);
        let filter = config.filter(cgroups, host, Interpretation::AsIntended);
        let (mounts, rules) = (config.all_mounts(&host.pci), config.rules(cgroups));
        let nvidia_hook = config.nvidia_hook();
        Self { config, host, cgroups, filter, mounts, rules, nvidia_hook, numa_node }
    }

    pub fn client(&self) -> Option<Client<'a>> {
        self.config.instance.as_ref().map(Client)
    }

    /// Returns the devices of an Incus or LXD instance.
    pub fn devices(&self) -> impl Iterator<Item = (&'a ConfigEntry, &'a InstanceDevice)> {
        let (entries, instance) = (self.config.entries.iter(), self.config.instance.as_ref());
        entries.filter_map(move |entry| Some((entry, instance?.find_device(entry)?)))
    }

    pub fn wants_gpu(&self) -> bool {
        self.mounts.iter().any(DeviceMount::is_nvidia)
            || (self.filter.requires_allow_rule()
                && self.rules_allowing(Devices::GPU_MAJOR).next().is_some())
    }

    pub fn rules_allowing(&self, major: u32) -> impl Iterator<Item = &RuleEntry<'a>> {
        self.rules.iter().filter(move |it| it.allow && it.rule.major == Some(major))
    }

    pub fn find_mount(&self, path: &str) -> Option<&DeviceMount<'a>> {
        self.mounts.iter().find(|mount| mount.provides(path))
    }

    /// Returns each mount of a `/dev/nvidiaN`, with its N.
    pub fn gpu_mounts(&self) -> impl Iterator<Item = (&DeviceMount<'a>, u32)> {
        self.mounts.iter().filter_map(|mount| Some((mount, Devices::gpu_minor(&mount.source)?)))
    }

    /// Returns the mounts of these GPUs, then the rules that allow one of them by its minor.
    pub fn gpu_entries(&self, minors: &[u32]) -> Vec<&ConfigEntry> {
        let mounts = self.gpu_mounts().filter(|(_, minor)| minors.contains(minor));
        let rules = self.rules_allowing(Devices::GPU_MAJOR);
        let rules = rules.filter(|it| it.rule.minor.is_some_and(|minor| minors.contains(&minor)));
        let entries = mounts.map(|(mount, _)| mount.entry).chain(rules.map(|it| it.entry));
        entries.unique_by(|entry| &raw const **entry).collect()
    }

    pub fn card(&self, minor: u32) -> Option<&Card> {
        self.host.pci.bound().find(|card| card.minor == Some(minor))
    }

    pub fn is_gpu_gone(&self, minor: u32) -> bool {
        self.host.pci.has_all_minors() && self.card(minor).is_none()
    }

    pub fn is_on_other_numa_node(&self, card: &Card) -> bool {
        self.numa_node.is_some_and(|node| card.numa_node != Some(node))
    }

    /// Returns false for the node of a GPU that is gone, or that does not belong in the container.
    pub fn keeps_node(&self, path: &str) -> bool {
        let Some(minor) = Devices::gpu_minor(path) else { return true };
        !self.is_gpu_gone(minor)
            && !self.card(minor).is_some_and(|it| self.is_on_other_numa_node(it))
    }

    /// Returns the nodes that CUDA needs, then NVIDIA's other nodes that are mounted.
    pub fn wanted_nodes(&self) -> Vec<WantedNode> {
        let in_folders =
            ["/dev/nvidia-caps/nvidia-cap1", "/dev/nvidia-caps-imex-channels/channel0"];
        let is_mounted = |path: &&str| self.find_mount(path).is_some_and(DeviceMount::is_nvidia);
        let mounted = self.mounts.iter().map(|mount| mount.source.as_str());
        let mounted = mounted.chain(in_folders.into_iter().filter(is_mounted));
        let paths = [Devices::UVM, Devices::CONTROL].into_iter().chain(mounted).unique();
        let with_numbers =
            |path: &str| Some((path.into(), self.host.devices.majors.expected_numbers(path)?));
        paths.filter(|path| self.keeps_node(path)).filter_map(with_numbers).collect()
    }

    pub fn blocked_nodes(&self, filter: &DeviceFilter) -> Vec<WantedNode> {
        self.wanted_nodes().into_iter().filter(|(_, numbers)| !filter.allows(*numbers)).collect()
    }

    /// Returns whether a blocked node has a major that can move, which stale rules would explain.
    pub fn blocks_dynamic_major(&self) -> bool {
        self.blocked_nodes(&self.filter).iter().any(|(_, it)| it.major != Devices::GPU_MAJOR)
    }

    pub fn has_unknown_hook(&self, effect: HookEffect) -> bool {
        self.config.unknown_hooks.iter().any(|hook| hook.can_have_effect(effect))
    }

    /// Lowers a finding's confidence if an unknown hook could fix the problem at each start.
    pub fn likely_if_a_hook_can(&self, effect: HookEffect, finding: Finding) -> Finding {
        let hooks = self.config.unknown_hooks.iter().filter(|hook| hook.can_have_effect(effect));
        let entries = hooks.map(|hook| &hook.entry).collect_vec();
        if entries.is_empty() {
            return finding;
        }
        let unknown_hooks = entries.iter().map(|entry| entry.line.value.as_str()).collect();
        let lines =
            entries.iter().map(|it| format!("this hook accounts for it: {}", self.quote(it)));
        finding.likely().details("unless", lines).evidence(Evidence::Hooks { unknown_hooks })
    }

    /// Returns a warning if an unknown hook seems written to make the node, and else an error.
    pub fn missing_node_severity(&self, effect: HookEffect) -> Severity {
        match self
            .config
            .unknown_hooks
            .iter()
            .any(|it| it.can_have_effect(effect) && it.seems_to_have_effect(effect))
        {
            true => Severity::Warning,
            false => Severity::Error,
        }
    }

    /// Returns text such as `line 12: lxc.mount.entry: /dev/nvidia4 ...`.
    fn quote(&self, entry: &ConfigEntry) -> String {
        let line = &entry.line;
        let as_typed = line.literal.as_ref().map(|literal| (&literal.key, &literal.value));
        let (key, value) = as_typed.unwrap_or((&line.key, &line.value));
        let text = self.config.dialect.format_entry(key, value);
        match &entry.yaml_origin {
            _ if self.config.is_in_main_file(entry) => format!("{}: {text}", entry.line_label()),
            Some(part) => part.text.clone(),
            None => format!("{}:{}: {text}", entry.file.display(), entry.line.number),
        }
    }

    /// Points a finding at these entries or, without any, at the file.
    pub fn locate(
        &self,
        finding: Finding,
        label: &'static str,
        entries: &[&ConfigEntry],
    ) -> Finding {
        let line = |entry: &&ConfigEntry| Line {
            path: paths::text(&entry.file),
            line: entry.line_in_file(),
        };
        let finding =
            finding.evidence(Evidence::Lines { lines: entries.iter().map(line).collect() });
        let finding = finding.details(label, entries.iter().map(|entry| self.quote(entry)));
        match entries.first() {
            Some(first) => finding.at(&first.file, first.line_in_file()),
            None => finding.at(&self.config.path, None),
        }
    }
}
