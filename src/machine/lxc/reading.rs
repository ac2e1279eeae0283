//! The filter that a configuration makes, and where LXC reads a line otherwise than it was meant.

use itertools::Itertools;

use super::{Config, Dialect, Entry, Filter, Flaw, Rule};
use crate::machine::host::{Cgroups, Devices, Host, Majors};

/// Which rules make a filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// Those that the author meant, which hold once every flawed line is corrected.
    AsMeant,
    /// Those that reach the kernel today.
    AsWritten,
}

const MISSPELLED: &str =
    "a rule is `TYPE MAJOR:MINOR ACCESS` with single spaces, as in `c 195:* rwm`";

impl Config {
    /// The filter as it would be if the container started now.
    pub fn filter(&self, version: Cgroups, host: &Host, reading: Reading) -> Filter {
        let by_path = |path: &str, access: &str| rule_for(path, access, &host.devices.majors);
        let as_written =
            (reading == Reading::AsMeant).then(|| self.filter(version, host, Reading::AsWritten));
        let unloadable = as_written.as_ref().and_then(Filter::unloadable_rule);
        let written = |text: &str, allow: bool| match Rule::by_path(text).filter(|_| allow) {
            Some((path, _)) if self.lacks_node(path, reading) => None,
            // Another driver's node matters only in that its rule is one.
            Some((path, access)) => by_path(path, &access).or(Some(Rule::character(0, None))),
            None if unloadable.is_some() && Rule::parse(text).as_ref() == unloadable => {
                Rule::parse("a")
            }
            None if reading == Reading::AsMeant => Rule::parse(text),
            None => Rule::as_lxc_reads(text),
        };
        let mut in_force = self.rule_entries(version).peekable();
        let mounts = self.mounts_on(&host.pci);
        let granted = mounts
            .iter()
            .filter_map(|it| Some((&raw const *it.entry, by_path(&it.source, it.access()?)?)));
        let granted = granted.into_group_map();
        let mut filter = Filter::new(version);
        for entry in &self.entries {
            let rule = in_force.next_if(|(next, _)| std::ptr::eq(*next, entry));
            let line = &entry.line;
            let read = match &line.literal {
                _ if reading == Reading::AsMeant || line.flaw.is_none() => {
                    rule.map(|(_, allow)| (&line.value, allow))
                }
                // LXC takes every key that starts so for `deny`, unless it is exactly `allow`.
                Some(literal)
                    if version == Cgroups::V2 && literal.key.starts_with(version.lxc_prefix()) =>
                {
                    rule.map(|_| (&literal.value, literal.key.ends_with(".devices.allow")))
                }
                _ => continue,
            };
            if let Some((text, allow)) = read {
                written(text, allow).inspect(|rule| filter.add(allow, rule));
            }
            granted
                .get(&(&raw const *entry))
                .into_iter()
                .flatten()
                .for_each(|rule| filter.add(true, rule));
        }
        filter
    }

    /// A line's own flaw. Whether a mistyped line stops the start depends on the host's cgroups.
    pub fn line_flaw(&self, entry: &Entry, version: Cgroups) -> Option<Flaw> {
        let (Some(Flaw::Ineffective(why)), Some(literal)) = (entry.line.flaw, &entry.line.literal)
        else {
            return entry.line.flaw;
        };
        let controllers = version.lxc_prefix().trim_end_matches("devices");
        let is_fatal = match literal.key.as_str() {
            key if key.starts_with(version.lxc_prefix()) => version == Cgroups::V1,
            // LXC fails to write to a file of that name in the cgroup.
            key if key.starts_with(controllers) => true,
            key if key.starts_with("lxc.cgroup.") || key.starts_with("lxc.cgroup2.") => false,
            // Proxmox drops a key that it does not know.
            key if key != entry.line.key => self.dialect == Dialect::Plain,
            _ => !literal.value.contains("optional"),
        };
        Some(if is_fatal { Flaw::Refused(why) } else { Flaw::Ineffective(why) })
    }

    /// Why LXC would not make of a rule what was meant. On cgroup v2 it logs a rule that it cannot
    /// read, and starts the container without it.
    pub fn rule_flaw(&self, text: &str, allow: bool, version: Cgroups) -> Option<Flaw> {
        let failure = if version == Cgroups::V2 { Flaw::Ineffective } else { Flaw::Refused };
        match (Rule::by_path(text).filter(|_| allow), Rule::as_lxc_reads(text)) {
            (Some((path, _)), _) => self
                .lacks_node(path, Reading::AsMeant)
                .then_some(failure("its path is not a device on the host")),
            (None, None) => Some(failure(MISSPELLED)),
            (None, read) if read == Rule::parse(text) || version == Cgroups::V1 => None,
            (None, Some(read)) if read.has_no_access() => Some(failure(MISSPELLED)),
            (None, Some(_)) => Some(failure("LXC reads a number with a leading zero as octal")),
        }
    }

    /// A node that CUDA needs is meant to exist, and its absence is the host's fault.
    fn lacks_node(&self, path: &str, reading: Reading) -> bool {
        self.paths_without_device.contains(path)
            && (reading == Reading::AsWritten || !Devices::cuda_opens(path))
    }
}

/// None for a node that is not NVIDIA's.
fn rule_for(path: &str, access: &str, majors: &Majors) -> Option<Rule> {
    let numbers = majors.numbers_of(path)?;
    Some(Rule::character(numbers.major, Some(numbers.minor)).with_access(access))
}
