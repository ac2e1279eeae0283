//! Lists the devices that a configuration mounts, and its device rules.

use std::path::Path;

use super::{Config, ConfigEntry, DeviceMount, DeviceRule, NvidiaHook};
use crate::machine::host::{CgroupVersion, Pci};

#[derive(Debug)]
pub struct RuleEntry<'a> {
    pub entry: &'a ConfigEntry,
    pub allow: bool,
    pub rule: DeviceRule,
}

impl Config {
    pub fn nvidia_hook(&self) -> Option<NvidiaHook<'_>> {
        NvidiaHook::find(&self.entries)
    }

    /// Returns every node that the container gets on a host with these cards.
    pub fn all_mounts(&self, pci: &Pci) -> Vec<DeviceMount<'_>> {
        let mut mounts = self.mounts();
        mounts.extend(self.nvidia_hook().iter().flat_map(|hook| hook.mounts(pci)));
        if let Some(instance) = &self.instance {
            mounts.extend(self.entries.iter().flat_map(|entry| instance.gpu_mounts(entry, pci)));
        }
        mounts
    }

    /// Returns the mounts that the configuration names by path.
    pub(super) fn mounts(&self) -> Vec<DeviceMount<'_>> {
        let binds = self
            .active_entries("lxc.mount.entry")
            .into_iter()
            .filter_map(DeviceMount::from_fstab_line);
        let devices = self.entries.iter().filter_map(|entry| match &self.instance {
            Some(instance) => instance.device_mount(entry),
            None => DeviceMount::from_device_entry(entry),
        });
        devices.chain(binds).filter(|mount| Path::new(&mount.source).starts_with("/dev")).collect()
    }

    /// Returns the numeric rules under the keys of one cgroup version.
    pub fn rules(&self, version: CgroupVersion) -> Vec<RuleEntry<'_>> {
        let entries = self.rule_entries(version).filter_map(|(entry, allow)| {
            Some(RuleEntry { entry, allow, rule: DeviceRule::parse(&entry.line.value)? })
        });
        entries.collect()
    }

    /// Returns the active rule entries of one cgroup version, paired with `true` for allow rules.
    pub fn rule_entries(
        &self,
        version: CgroupVersion,
    ) -> impl Iterator<Item = (&ConfigEntry, bool)> {
        let mut cleared = [false; 2];
        let active_entries = self.entries.iter().rev().filter_map(|entry| {
            // `lxc.cgroup2 =` clears the settings of every controller.
            if entry.line.value.is_empty()
                && version.lxc_prefix().strip_suffix(".devices") == Some(&entry.line.key)
            {
                cleared = [true; 2];
            }
            let verb = entry.line.key.strip_prefix(version.lxc_prefix())?;
            let allow = [".deny", ".allow"].iter().position(|suffix| *suffix == verb)?;
            cleared[allow] |= entry.line.value.is_empty();
            (!cleared[allow]).then_some((entry, allow == 1))
        });
        active_entries.collect::<Vec<_>>().into_iter().rev()
    }

    /// Returns the unused `devN` keys.
    pub fn free_device_keys(&self) -> impl Iterator<Item = String> {
        let keys = (0..256).map(|index| format!("dev{index}"));
        keys.filter(|key| self.entries.iter().all(|entry| entry.line.key != *key))
    }
}
