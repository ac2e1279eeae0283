//! Builds a configuration's device filter, and finds the lines that LXC does not read as intended.

use itertools::Itertools;

use super::{Config, ConfigEntry, DeviceFilter, DeviceRule, Dialect, LineError};
use crate::machine::host::{CgroupVersion, Devices, Host, Majors};

/// The way to interpret a configuration's rules when building a filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interpretation {
    /// The rules that the author intended, which apply once every faulty line is corrected.
    AsIntended,
    /// The rules that actually reach the kernel.
    AsWritten,
}

const BAD_RULE_SYNTAX: &str =
    "a rule is `TYPE MAJOR:MINOR ACCESS` with single spaces, as in `c 195:* rwm`";

impl Config {
    /// Returns the device filter that the container would get if it started now.
    pub fn filter(
        &self,
        version: CgroupVersion,
        host: &Host,
        interpretation: Interpretation,
    ) -> DeviceFilter {
        let by_path = |path: &str, access: &str| node_rule(path, access, &host.devices.majors);
        let as_written = (interpretation == Interpretation::AsIntended)
            .then(|| self.filter(version, host, Interpretation::AsWritten));
        let unloadable = as_written.as_ref().and_then(DeviceFilter::unloadable_rule);
        let parse = |text: &str, allow| match DeviceRule::parse_path_rule(text).filter(|_| allow) {
            Some((path, _)) if self.lacks_node(path, interpretation) => None,
            // A rule for another driver's node matters only in making the filter non-empty, so
            // it gets major 0, which no GPU has.
            Some((path, access)) => by_path(path, &access).or(Some(DeviceRule::character(0, None))),
            // The kernel rejects this rule. Its author meant a bare `a`.
            None if unloadable.is_some() && DeviceRule::parse(text).as_ref() == unloadable => {
                DeviceRule::parse("a")
            }
            None if interpretation == Interpretation::AsIntended => DeviceRule::parse(text),
            None => DeviceRule::parse_like_lxc(text),
        };
        let mut active_entries = self.rule_entries(version).peekable();
        let mounts = self.all_mounts(&host.pci);
        let implicit_rules = mounts.iter().filter_map(|mount| {
            Some((&raw const *mount.entry, by_path(&mount.source, mount.access()?)?))
        });
        let implicit_rules = implicit_rules.into_group_map();
        let mut filter = DeviceFilter::new(version);
        for entry in &self.entries {
            let rule = active_entries.next_if(|(next, _)| std::ptr::eq(*next, entry));
            let line = &entry.line;
            let effective = match &line.literal {
                _ if interpretation == Interpretation::AsIntended || line.error.is_none() => {
                    rule.map(|(_, allow)| (&line.value, allow))
                }
                // LXC treats every key with this prefix as `deny`, unless it is exactly `allow`.
                Some(literal)
                    if version == CgroupVersion::V2
                        && literal.key.starts_with(version.lxc_prefix()) =>
                {
                    rule.map(|_| (&literal.value, literal.key.ends_with(".devices.allow")))
                }
                _ => continue,
            };
            if let Some((text, allow)) = effective {
                parse(text, allow).inspect(|rule| filter.add(allow, rule));
            }
            for rule in implicit_rules.get(&(&raw const *entry)).into_iter().flatten() {
                filter.add(true, rule);
            }
        }
        filter
    }

    /// Returns a line's syntax error. Whether a typo is fatal depends on the host's cgroup version.
    pub fn line_error(&self, entry: &ConfigEntry, version: CgroupVersion) -> Option<LineError> {
        let (Some(LineError::Ineffective(why)), Some(literal)) =
            (entry.line.error, &entry.line.literal)
        else {
            return entry.line.error;
        };
        let cgroup_prefix = version.lxc_prefix().trim_end_matches("devices");
        let is_fatal = match literal.key.as_str() {
            key if key.starts_with(version.lxc_prefix()) => version == CgroupVersion::V1,
            // LXC takes the rest of the key for a cgroup file, and fails to write to it.
            key if key.starts_with(cgroup_prefix) => true,
            key if key.starts_with("lxc.cgroup.") || key.starts_with("lxc.cgroup2.") => false,
            // Proxmox drops a key that it does not know.
            key if key != entry.line.key => self.dialect == Dialect::Plain,
            // The typo is in a mount, whose failure stops the container unless it is `optional`.
            _ => !literal.value.contains("optional"),
        };
        Some(if is_fatal { LineError::Refused(why) } else { LineError::Ineffective(why) })
    }

    /// Returns why LXC would not read a rule as intended. On cgroup v2, LXC logs a rule that it
    /// cannot parse, and starts the container without that rule.
    pub fn rule_error(&self, text: &str, allow: bool, version: CgroupVersion) -> Option<LineError> {
        let failure =
            if version == CgroupVersion::V2 { LineError::Ineffective } else { LineError::Refused };
        match (
            DeviceRule::parse_path_rule(text).filter(|_| allow),
            DeviceRule::parse_like_lxc(text),
        ) {
            (Some((path, _)), _) => self
                .lacks_node(path, Interpretation::AsIntended)
                .then_some(failure("its path is not a device on the host")),
            (None, None) => Some(failure(BAD_RULE_SYNTAX)),
            (None, parsed) if parsed == DeviceRule::parse(text) || version == CgroupVersion::V1 => {
                None
            }
            (None, Some(parsed)) if parsed.has_empty_access() => Some(failure(BAD_RULE_SYNTAX)),
            (None, Some(_)) => Some(failure("LXC reads a number with a leading zero as octal")),
        }
    }

    /// Returns whether the host has no node at `path`. In the intended configuration, a node that
    /// CUDA needs is assumed to exist, because its absence is a fault of the host.
    fn lacks_node(&self, path: &str, interpretation: Interpretation) -> bool {
        self.paths_without_device.contains(path)
            && (interpretation == Interpretation::AsWritten || !Devices::is_required_by_cuda(path))
    }
}

/// Returns the rule for the node at `path`, or `None` if NVIDIA's driver does not provide it.
fn node_rule(path: &str, access: &str, majors: &Majors) -> Option<DeviceRule> {
    let numbers = majors.expected_numbers(path)?;
    Some(DeviceRule::character(numbers.major, Some(numbers.minor)).with_access(access))
}
