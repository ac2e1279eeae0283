//! What a configuration says about devices: which it mounts, and which its rules name.

use std::path::Path;

use super::{Config, Entry, Mount, NvidiaHook, Rule};
use crate::machine::host::{Cgroups, Pci};

#[derive(Debug)]
pub struct RuleEntry<'a> {
    pub entry: &'a Entry,
    pub allow: bool,
    pub rule: Rule,
}

impl Config {
    pub fn nvidia_hook(&self) -> Option<NvidiaHook<'_>> {
        NvidiaHook::of(&self.entries)
    }

    /// Every node that it gets on a host with these cards.
    pub fn mounts_on(&self, pci: &Pci) -> Vec<Mount<'_>> {
        let mut mounts = self.mounts();
        mounts.extend(self.nvidia_hook().iter().flat_map(|hook| hook.mounts(pci)));
        if let Some(instance) = &self.instance {
            mounts.extend(self.entries.iter().flat_map(|entry| instance.gpu_nodes_of(entry, pci)));
        }
        mounts
    }

    /// Those that it names by their paths.
    pub(super) fn mounts(&self) -> Vec<Mount<'_>> {
        let bound = self.values("lxc.mount.entry").into_iter().filter_map(Mount::of_fstab_line);
        let passed = self.entries.iter().filter_map(|entry| match &self.instance {
            Some(instance) => instance.node_of(entry),
            None => Mount::of_device_entry(entry),
        });
        passed.chain(bound).filter(|mount| Path::new(&mount.source).starts_with("/dev")).collect()
    }

    /// The rules that are written with numbers under one version's keys.
    pub fn rules(&self, version: Cgroups) -> Vec<RuleEntry<'_>> {
        let entries = self.rule_entries(version).filter_map(|(entry, allow)| {
            Some(RuleEntry { entry, allow, rule: Rule::parse(&entry.line.value)? })
        });
        entries.collect()
    }

    /// Each entry that is in force under one version's keys, and whether it allows.
    pub fn rule_entries(&self, version: Cgroups) -> impl Iterator<Item = (&Entry, bool)> {
        let mut cleared = [false; 2];
        let in_force = self.entries.iter().rev().filter_map(|entry| {
            // `lxc.cgroup2 =` clears the settings of every controller.
            if entry.line.value.is_empty()
                && version.lxc_prefix().strip_suffix(".devices") == Some(&entry.line.key)
            {
                cleared = [true; 2];
            }
            let verb = entry.line.key.strip_prefix(version.lxc_prefix())?;
            let allow = [".deny", ".allow"].iter().position(|known| *known == verb)?;
            cleared[allow] |= entry.line.value.is_empty();
            (!cleared[allow]).then_some((entry, allow == 1))
        });
        in_force.collect::<Vec<_>>().into_iter().rev()
    }

    /// The `devN` keys that are not taken.
    pub fn free_device_keys(&self) -> impl Iterator<Item = String> {
        let keys = (0..256).map(|index| format!("dev{index}"));
        keys.filter(|key| self.entries.iter().all(|entry| entry.line.key != *key))
    }
}
