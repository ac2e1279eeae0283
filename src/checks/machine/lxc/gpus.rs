//! Which GPUs a container is given, against those that the driver has.

use itertools::Itertools;

use super::client::Change;
use super::passthrough::{Defect, Passthrough};
use crate::checks::machine::driver::{card_line, reclaim};
use crate::checks::machine::evidence::Evidence;
use crate::checks::{Code, Finding, Fix};
use crate::machine::host::{Card, Devices, Numbers};
use crate::machine::lxc::{Edit, Entry, Power, Route, Rule};
use crate::text::{count, some};

pub(super) fn check(passthrough: &Passthrough) -> impl Iterator<Item = Defect> {
    gone(passthrough).into_iter().chain(on_other_nodes(passthrough))
}

impl Passthrough<'_> {
    /// Whether the GPU with this minor exists, and belongs in the container.
    pub(super) fn keeps(&self, minor: u32) -> bool {
        !self.is_gone(minor) && !self.card(minor).is_some_and(|card| self.is_elsewhere(card))
    }

    fn card(&self, minor: u32) -> Option<&Card> {
        self.host.pci.bound().find(|card| card.minor == Some(minor))
    }

    fn is_gone(&self, minor: u32) -> bool {
        self.host.pci.knows_minors() && self.card(minor).is_none()
    }

    fn is_elsewhere(&self, card: &Card) -> bool {
        self.numa_node.is_some_and(|node| card.numa_node != Some(node))
    }

    /// The mounts of some GPUs, then the rules that allow one of them by its minor.
    fn entries_for(&self, minors: &[u32]) -> Vec<&Entry> {
        let mounts = self.gpu_mounts().filter(|(_, minor)| minors.contains(minor));
        let rules = self.rules.iter().filter(|it| {
            let is_one_of_them = it.rule.minor.is_some_and(|minor| minors.contains(&minor));
            it.allow && it.rule.major == Some(Devices::GPU_MAJOR) && is_one_of_them
        });
        mounts
            .map(|(mount, _)| mount.entry)
            .chain(rules.map(|it| it.entry))
            .unique_by(|it| &raw const **it)
            .collect()
    }

    /// Removes these entries, and passes again the GPUs that a device among them held and that stay.
    fn take_away(&self, finding: Finding, entries: &[&Entry]) -> Defect {
        let Some(client) = self.client() else { return self.take_lines_away(finding, entries) };
        let (devices, lines): (Vec<&Entry>, Vec<_>) =
            entries.iter().partition(|it| client.0.device_of(it).is_some());
        let removals = devices.iter().filter_map(|it| client.0.device_of(it)).map(Change::Remove);
        let held = self
            .gpu_mounts()
            .filter(|(mount, _)| devices.iter().any(|it| std::ptr::eq(*it, mount.entry)));
        let kept = held.filter(|it| self.keeps(it.1)).filter_map(|it| self.card(it.1));
        let again = kept.map(|card| client.add_gpu(card)).collect_vec();
        let fixes = client.change("take those GPUs away", &removals.collect_vec(), &again);
        self.take_lines_away(
            finding.fixes(fixes.into_iter().filter(|_| !devices.is_empty())),
            &lines,
        )
    }

    /// A list of GPUs among them is narrowed to those that are kept.
    fn take_lines_away(&self, finding: Finding, entries: &[&Entry]) -> Defect {
        let listed =
            self.gpu_mounts().filter(|(mount, _)| mount.route == Route::Hook).collect_vec();
        let is_list = |entry: &Entry| listed.iter().any(|it| std::ptr::eq(it.0.entry, entry));
        let (list, single): (Vec<&Entry>, Vec<_>) = entries.iter().partition(|it| is_list(it));
        let mut fault = self.remove(finding, &single);
        let Some(hook) = self.nvidia_hook.as_ref().filter(|_| !list.is_empty()) else {
            return fault;
        };
        let kept = listed.iter().filter(|it| self.keeps(it.1)).filter_map(|it| self.card(it.1));
        let kept = kept.map(|card| card.uuid.as_ref().unwrap_or(&card.address)).join(",");
        let value = format!("{}={}", hook.gpus.name, if kept.is_empty() { "none" } else { &kept });
        match hook.gpus.entry.filter(|it| self.config.owns(it)).map(|entry| &entry.line) {
            Some(own) => {
                fault.edits.push(Edit::Replace { line: own.number, key: own.key.clone(), value })
            }
            None => {
                fault.finding.fixes.push(Fix::advice(format!("set {value} in lxc.environment")))
            }
        }
        fault
    }
}

fn gone(passthrough: &Passthrough) -> Option<Defect> {
    let host = passthrough.host;
    let mounts = passthrough.gpu_mounts().filter(|(_, minor)| passthrough.is_gone(*minor));
    let (mounts, minors): (Vec<_>, Vec<_>) = mounts.unzip();
    let paths = mounts.iter().map(|mount| &mount.source).unique().collect_vec();
    let message =
        format!("the container mounts {}, which the driver does not have", some(&paths, 4));
    let effect = match mounts.iter().max_by_key(|mount| !mount.optional)?.optional {
        true => "the container gets empty files or dead nodes, and fewer GPUs than it lists",
        false => "the container does not start once those nodes are gone from the host",
    };
    let taken = host.pci.unbound().cloned().collect_vec();
    let entries = passthrough.entries_for(&minors);
    let finding = passthrough
        .point(Finding::error(Code::LxcGpuGone, message), "stale", &entries)
        .detail("driver", format!("has {}", count(host.pci.bound().count(), "GPU")))
        .details("taken", taken.iter().map(card_line))
        .detail("so", effect)
        .evidence(Evidence::Paths { paths: paths.iter().map(ToString::to_string).collect() })
        .evidence(Evidence::Unbound { unbound: &taken });
    // A hook may take the cards back from vfio-pci at each start, and then needs their lines.
    let mut fault = if passthrough.has_unknown_hook(Power::PrepareHost) && !taken.is_empty() {
        let advice = "if the hook does not bring the cards back, remove those lines by hand";
        passthrough.unless_a_hook(Power::PrepareHost, finding).fix(Fix::advice(advice)).into()
    } else {
        passthrough.take_away(finding, &entries)
    };
    fault.finding.fixes.extend((!taken.is_empty()).then(|| reclaim(host, &taken)));
    Some(fault)
}

fn on_other_nodes(passthrough: &Passthrough) -> Option<Defect> {
    let node = passthrough.numa_node?;
    let device = |minor| Numbers { major: Devices::GPU_MAJOR, minor };
    // With a rule alone, root in the container can make the node, and libcuda does.
    let is_open = passthrough.filter.is_open() && !passthrough.config.is_unprivileged();
    let is_given = |minor: u32| {
        passthrough.gpu_mounts().any(|(_, mounted)| mounted == minor)
            || ((is_open || passthrough.filter.is_closed())
                && passthrough.filter.allows(device(minor)))
    };
    let others = passthrough.host.pci.bound().filter(|card| passthrough.is_elsewhere(card));
    let others = others.filter(|card| card.minor.is_some_and(is_given)).collect_vec();
    let minors = others.iter().filter_map(|card| card.minor).collect_vec();
    if minors.is_empty() {
        return None;
    }
    let wildcards = passthrough.rules.iter().filter(|it| {
        let is_for_all_gpus = (it.rule.major, it.rule.minor) == (Some(Devices::GPU_MAJOR), None);
        it.allow && is_for_all_gpus && passthrough.filter.is_closed()
    });
    let wildcards = wildcards.map(|it| it.entry).collect_vec();
    let entries = [passthrough.entries_for(&minors), wildcards.clone()].concat();
    let message =
        format!("the container has {} outside NUMA node {node}", count(minors.len(), "GPU"));
    let finding = passthrough
        .point(Finding::error(Code::LxcGpuOnOtherNode, message), "at", &entries)
        .details("outside", others.iter().map(|card| card_line(card)))
        .evidence(Evidence::Cards { cards: others.clone() });
    let mut fault = passthrough.take_away(finding, &entries);
    let add_rule =
        |verb, minor| passthrough.add_rule(verb, &Rule::character(Devices::GPU_MAJOR, Some(minor)));
    if wildcards.iter().any(|entry| passthrough.config.owns(entry)) {
        let wanted = passthrough.wanted_devices().into_iter().map(|(_, numbers)| numbers);
        let narrow =
            wanted.filter(|it| it.major == Devices::GPU_MAJOR).sorted_by_key(|it| it.minor);
        fault.edits.extend(narrow.map(|it| add_rule("allow", it.minor)));
    }
    if is_open {
        let allowed = minors.iter().filter(|&&minor| passthrough.filter.allows(device(minor)));
        fault.edits.extend(allowed.map(|&minor| add_rule("deny", minor)));
    }
    Some(fault)
}
