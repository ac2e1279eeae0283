//! A configuration on its host, and the ways in which a finding points at its lines.

use std::ffi::OsString;

use itertools::Itertools;

use super::client::Client;
use super::evidence::ContainerEvidence;
use crate::checks::machine::evidence::{Evidence, Line};
use crate::checks::machine::remedies;
use crate::checks::{Finding, Fix, Severity, Step, Weight};
use crate::machine::host::{Cgroups, Devices, Host};
use crate::machine::lxc::incus::Device;
use crate::machine::lxc::{
    Config, Edit, Entry, Filter, Mount, NvidiaHook, Power, Reading, Rule, RuleEntry, cards_named,
};
use crate::source::paths;
use crate::text::count;

/// A finding, with the edits that fix it.
pub struct Defect {
    pub finding: Finding,
    pub edits: Vec<Edit>,
}

/// A configuration, as it would take effect on this host.
pub struct Passthrough<'a> {
    pub config: &'a Config,
    pub host: &'a Host,
    pub version: Cgroups,
    pub filter: Filter,
    pub mounts: Vec<Mount<'a>>,
    pub rules: Vec<RuleEntry<'a>>,
    pub nvidia_hook: Option<NvidiaHook<'a>>,
    /// The only NUMA node whose GPUs the container should keep.
    pub numa_node: Option<u32>,
}

/// None for a copy of a configuration, whose name does not tell which container it is for.
pub fn restart(config: &Config) -> Vec<Step> {
    if let Some(instance) = &config.instance {
        return vec![Client(instance).restart()];
    }
    if let Some(id) = config.proxmox_id() {
        return remedies::restart_proxmox_container(id).into();
    }
    let name = config.path.parent().and_then(|folder| folder.file_name());
    let name = name.filter(|_| config.path.ends_with("config"));
    let commands = name.into_iter().cartesian_product(["lxc-stop", "lxc-start"]);
    commands.map(|(name, verb)| Step::run_as_root([verb.as_ref(), "-n".as_ref(), name])).collect()
}

impl<'a> Passthrough<'a> {
    pub fn new(config: &'a Config, host: &'a Host, numa_node: Option<u32>) -> Self {
        let version = host.setting.cgroups.unwrap_or(Cgroups::V2);
        let filter = config.filter(version, host, Reading::AsMeant);
        let (mounts, rules) = (config.mounts_on(&host.pci), config.rules(version));
        Self {
            config,
            host,
            version,
            filter,
            mounts,
            rules,
            nvidia_hook: config.nvidia_hook(),
            numa_node,
        }
    }

    pub fn client(&self) -> Option<Client<'a>> {
        self.config.instance.as_ref().map(Client)
    }

    /// The devices of an instance of Incus or LXD.
    pub fn devices(&self) -> impl Iterator<Item = (&'a Entry, &'a Device)> {
        let (entries, instance) = (self.config.entries.iter(), self.config.instance.as_ref());
        entries.filter_map(move |entry| Some((entry, instance?.device_of(entry)?)))
    }

    pub fn wants_gpu(&self) -> bool {
        let allows_gpus = |it: &RuleEntry| it.allow && it.rule.major == Some(Devices::GPU_MAJOR);
        self.mounts.iter().any(Mount::is_nvidia)
            || (self.filter.is_closed() && self.rules.iter().any(allows_gpus))
    }

    /// The names of GPUs that it asks for, and that the host's files can neither find nor rule out.
    pub fn unresolved_gpus(&self) -> Vec<String> {
        let pci = &self.host.pci;
        let names = self.nvidia_hook.iter().flat_map(NvidiaHook::names);
        let names = names.filter(|name| cards_named(name, pci).is_none());
        let devices = self.devices().filter(|(_, device)| device.cards(pci).is_none());
        let devices = devices.map(|(_, device)| format!("the GPU of device {}", device.name));
        names.map(|name| format!("GPU {name}")).chain(devices).collect()
    }

    pub fn has_unknown_hook(&self, power: Power) -> bool {
        self.config.unknown_hooks.iter().any(|hook| hook.has(power))
    }

    /// Makes a finding less sure, if an unknown hook has the power to fix it at each start.
    pub fn unless_a_hook(&self, power: Power, finding: Finding) -> Finding {
        let hooks = self.config.unknown_hooks.iter().filter(|hook| hook.has(power));
        let entries = hooks.map(|hook| &hook.entry).collect_vec();
        if entries.is_empty() {
            return finding;
        }
        let unknown_hooks = entries.iter().map(|entry| entry.line.value.as_str()).collect();
        let lines =
            entries.iter().map(|it| format!("this hook accounts for it: {}", self.quote(it)));
        finding
            .likely()
            .details("unless", lines)
            .evidence(ContainerEvidence::Hooks { unknown_hooks })
    }

    /// For a missing node. Only a hook that seems written to make it turns the error into a warning.
    pub fn unless_a_hook_makes_it(&self, power: Power, mut finding: Finding) -> Finding {
        if self.config.unknown_hooks.iter().any(|hook| hook.has(power) && hook.seems_to_use(power))
        {
            let Weight { severity, rule, reason, .. } = Weight::plain(Severity::Warning);
            (finding.severity, finding.rule) = (severity, (rule, reason));
        }
        self.unless_a_hook(power, finding)
    }

    pub fn summary(&self) -> String {
        let privilege = if self.config.is_unprivileged() { "unprivileged" } else { "privileged" };
        let gpus = count(self.gpu_mounts().map(|(_, minor)| minor).unique().count(), "GPU");
        let aside = self.config.gpu_line_in_snapshot().filter(|_| !self.wants_gpu());
        let aside =
            aside.map(|line| format!(" (line {line} belongs to a snapshot)")).unwrap_or_default();
        format!("{}, {privilege}, {gpus}{aside}", self.config.manager())
    }

    /// Each mount of a `/dev/nvidiaN`, with its N.
    pub fn gpu_mounts(&self) -> impl Iterator<Item = (&Mount<'a>, u32)> {
        self.mounts.iter().filter_map(|mount| Some((mount, Devices::gpu_minor(&mount.source)?)))
    }

    /// `verb` is `allow` or `deny`.
    pub fn add_rule(&self, verb: &str, rule: &Rule) -> Edit {
        Edit::Add { key: format!("{}.{verb}", self.version.lxc_prefix()), value: rule.to_string() }
    }

    /// Such as `line 12: lxc.mount.entry: /dev/nvidia4 ...`.
    pub fn quote(&self, entry: &Entry) -> String {
        let line = &entry.line;
        let as_typed = line.literal.as_ref().map(|literal| (&literal.key, &literal.value));
        let (key, value) = as_typed.unwrap_or((&line.key, &line.value));
        let text = self.config.dialect.spell(key, value);
        match &entry.part {
            _ if self.config.owns(entry) => format!("{}: {text}", entry.place()),
            Some(part) => part.text.clone(),
            None => format!("{}:{}: {text}", entry.file.display(), entry.line.number),
        }
    }

    pub fn by_hand(&self, entry: &Entry) -> Fix {
        let line = format!("+{}", entry.line.number);
        let step = match self.client().filter(|_| entry.part.is_some()) {
            Some(client) => client.edit(),
            None => Step::run_as_root(["vi".as_ref(), line.as_ref(), entry.file.as_os_str()]),
        };
        Fix::new("correct the line", [step])
    }

    /// Points a finding at these entries or, without any, at the file.
    pub fn point(&self, finding: Finding, label: &'static str, entries: &[&Entry]) -> Finding {
        let places = entries
            .iter()
            .map(|entry| Line { path: paths::text(&entry.file), line: entry.line_in_file() });
        let finding = finding.evidence(Evidence::Lines { lines: places.collect() });
        let finding = finding.details(label, entries.iter().map(|entry| self.quote(entry)));
        match entries.first() {
            Some(first) => finding.at(&first.file, first.line_in_file()),
            None => finding.at(&self.config.path, None),
        }
    }

    /// Removes entries from the file. Other containers may share an included one, so its lines are
    /// left to the user.
    pub fn remove(&self, finding: Finding, entries: &[&Entry]) -> Defect {
        let (own, included): (Vec<&Entry>, Vec<_>) =
            entries.iter().partition(|it| self.config.owns(it));
        let comment_out = |entry: &&Entry| {
            let script = OsString::from(format!("{}s/^/#/", entry.line.number));
            Step::run_as_root(["sed".as_ref(), "-i".as_ref(), &*script, entry.file.as_os_str()])
        };
        let by_hand = Fix::new("comment out the included lines", included.iter().map(comment_out));
        Defect {
            finding: finding.fixes((!included.is_empty()).then_some(by_hand)),
            edits: own.iter().map(|entry| Edit::Remove { line: entry.line.number }).collect(),
        }
    }
}

impl From<Finding> for Defect {
    fn from(finding: Finding) -> Self {
        Self { finding, edits: Vec::new() }
    }
}
