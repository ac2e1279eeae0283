//! Parses cgroup device rules, and simulates the filter that a list of rules produces. In neither
//! cgroup version does the last matching rule simply win.

use std::fmt;

use itertools::Itertools;

use crate::machine::host::{CgroupVersion, DeviceNumbers};

/// A rule of the form `TYPE MAJOR:MINOR ACCESS`, where `None` is `*`. `access` is empty for a bare
/// `a`, which sets the filter's default.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct DeviceRule {
    kind: char,
    pub major: Option<u32>,
    pub minor: Option<u32>,
    access: String,
}

#[derive(Debug, Clone)]
pub struct DeviceFilter {
    version: CgroupVersion,
    allows_by_default: bool,
    exceptions: Vec<DeviceRule>,
    /// Whether any rule follows the last bare `a`, even one that changes nothing.
    has_rules: bool,
}

impl DeviceRule {
    pub fn character(major: u32, minor: Option<u32>) -> Self {
        Self { kind: 'c', major: Some(major), minor, access: "rwm".into() }
    }

    pub fn with_access(self, access: &str) -> Self {
        Self { access: access.into(), ..self }
    }

    /// Parses the intended rule, even if LXC [rejects](Self::parse_like_lxc) the way it is written.
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split('#').next()?.split_whitespace();
        let kind = words.next()?.parse().ok().filter(|kind| "abc".contains(*kind))?;
        let Some(numbers) = words.next() else {
            let bare_rule = Self { kind, major: None, minor: None, access: String::new() };
            return (kind == 'a').then_some(bare_rule);
        };
        let number =
            |text: &str| if text == "*" { Some(None) } else { text.parse().ok().map(Some) };
        let (major, minor) = numbers.split_once(':')?;
        let access = parse_access(words.next().unwrap_or("rwm"))?;
        Some(Self { kind, major: number(major)?, minor: number(minor)?, access })
    }

    /// Parses a rule as LXC does. LXC requires single spaces, reads a number with a leading zero as
    /// octal, and stops after three access letters.
    pub(super) fn parse_like_lxc(text: &str) -> Option<Self> {
        if text == "a" {
            return Self::parse(text);
        }
        let [kind, numbers, access] = text.splitn(3, [' ', '\t']).collect_array()?;
        let number = |digits: &str| {
            let radix = if digits.starts_with('0') { 8 } else { 10 };
            let number = i32::from_str_radix(digits, radix).ok().map(i32::unsigned_abs);
            let number = number.filter(|_| digits.starts_with(|c: char| c.is_ascii_digit()));
            if digits == "*" { Some(None) } else { number.map(Some) }
        };
        let (major, minor) = numbers.split_once(':')?;
        let kind = kind.parse().ok().filter(|kind| "abc".contains(*kind))?;
        let access = parse_access(access)?;
        Some(Self { kind, major: number(major)?, minor: number(minor)?, access })
    }

    /// Parses the path and the access of a rule such as `/dev/nvidia-uvm rwm`.
    pub(super) fn parse_path_rule(text: &str) -> Option<(&str, String)> {
        let mut words = text.split(' ').filter(|word| !word.is_empty());
        Some((words.next().filter(|path| path.starts_with('/'))?, parse_access(words.next()?)?))
    }

    pub(super) fn has_empty_access(&self) -> bool {
        self.access.is_empty()
    }

    pub fn is_character(&self) -> bool {
        self.kind == 'c'
    }

    /// Returns whether the rule applies to opening `device` for reading and writing, as CUDA does.
    pub fn covers(&self, device: DeviceNumbers) -> bool {
        self.matches(device) && self.access.contains('r') && self.access.contains('w')
    }

    fn matches(&self, device: DeviceNumbers) -> bool {
        self.kind != 'b'
            && self.major.is_none_or(|major| major == device.major)
            && self.minor.is_none_or(|minor| minor == device.minor)
    }

    fn has_same_devices(&self, other: &Self) -> bool {
        (self.kind, self.major, self.minor) == (other.kind, other.major, other.minor)
    }
}

fn parse_access(text: &str) -> Option<String> {
    let access: String = text.chars().take(3).collect();
    access.chars().all(|c| "rwm".contains(c)).then_some(access)
}

impl fmt::Display for DeviceRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let number = |number: Option<u32>| number.map_or("*".into(), |it| it.to_string());
        let (major, minor) = (number(self.major), number(self.minor));
        match self.access.as_str() {
            "" => write!(f, "{}", self.kind),
            access => write!(f, "{} {major}:{minor} {access}", self.kind),
        }
    }
}

impl DeviceFilter {
    /// Creates an empty filter. A v1 cgroup starts as open as its parent, while LXC's BPF program
    /// for v2 starts by denying everything.
    pub fn new(version: CgroupVersion) -> Self {
        let allows_by_default = version == CgroupVersion::V1;
        Self { version, allows_by_default, exceptions: Vec::new(), has_rules: false }
    }

    pub fn add(&mut self, allow: bool, rule: &DeviceRule) {
        let sets_default = match self.version {
            CgroupVersion::V1 => rule.kind == 'a',
            CgroupVersion::V2 => rule.kind == 'a' && rule.has_empty_access(),
        };
        self.has_rules = !sets_default;
        if sets_default {
            self.allows_by_default = allow;
            return self.exceptions.clear();
        }
        let is_exception = allow != self.allows_by_default;
        let mut matching = self.exceptions.iter_mut().filter(|it| it.has_same_devices(rule));
        match (self.version, is_exception, matching.next()) {
            // The kernel keeps one entry for each pair of numbers, and adds or takes away access.
            (CgroupVersion::V1, true, Some(old)) => old.access.push_str(&rule.access),
            (CgroupVersion::V1, false, Some(old)) => {
                old.access.retain(|c| !rule.access.contains(c))
            }
            (_, true, _) => self.exceptions.push(rule.clone()),
            // LXC cancels only an identical rule.
            (_, false, _) => self.exceptions.retain(|old| old != rule),
        }
    }

    /// Returns whether devices need an allow rule. On v2, LXC attaches no filter without a rule.
    pub fn requires_allow_rule(&self) -> bool {
        !self.allows_by_default && (self.version == CgroupVersion::V1 || self.has_rules)
    }

    /// Returns an active rule such as `a *:* rwm`. LXC compiles it to an unconditional return, and
    /// the kernel rejects the BPF program for its unreachable code.
    pub fn unloadable_rule(&self) -> Option<&DeviceRule> {
        let matches_everything = |rule: &&DeviceRule| {
            (rule.kind, rule.major, rule.minor) == ('a', None, None)
                && "rwm".chars().all(|access| rule.access.contains(access))
        };
        self.exceptions
            .iter()
            .filter(|_| self.version == CgroupVersion::V2)
            .find(matches_everything)
    }

    /// Returns whether devices are allowed unless a deny rule matches.
    pub fn allows_by_default(&self) -> bool {
        self.allows_by_default
    }

    pub fn allows(&self, device: DeviceNumbers) -> bool {
        if self.requires_allow_rule() {
            self.exceptions.iter().any(|rule| rule.covers(device))
        } else {
            self.matching_deny_rules(device).next().is_none()
        }
    }

    /// Returns the deny rules that block `device` in a filter that allows by default.
    pub fn matching_deny_rules(&self, device: DeviceNumbers) -> impl Iterator<Item = &DeviceRule> {
        self.exceptions.iter().filter(|_| self.allows_by_default).filter(move |rule| {
            match self.version {
                CgroupVersion::V1 => rule.matches(device) && rule.access.contains(['r', 'w']),
                CgroupVersion::V2 => rule.covers(device),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_semantics_of_each_cgroup_version() {
        let rows = [
            // Each row has the rules, then whether v1 and v2 allow opening 195:4.
            ("", true, true),
            ("-a", false, true),
            ("+c 1:3 rwm", true, false),
            ("-a;+c 195:* rwm;-c 195:4 rwm", true, true),
            ("-a;+c 1:3 rwm;+c 195:4 rwm;-c 195:4 rwm", false, false),
            ("-a;+c 195:4 rwm;-c 195:4 rw", false, true),
            ("-a;+c 195:4 r;+c 195:4 w", true, false),
            ("-a;+c *:* m;+b 195:4 rwm", false, false),
            ("-a;+c 195:* rwm;-a;+c 1:3 rwm", false, false),
            ("+a;-c 195:4 w", false, true),
            ("+a;-c 195:* rwm;+c 195:4 rwm", false, false),
            ("-a;+a *:* rw", true, true),
            ("-c 1:3 rwm", true, false),
            ("-a;-c 504:* m", false, false),
            ("-a;+c 1:3 rwm;-c 1:3 rwm", false, false),
        ];
        for (rules, v1, v2) in rows {
            for (version, expected) in [(CgroupVersion::V1, v1), (CgroupVersion::V2, v2)] {
                let mut filter = DeviceFilter::new(version);
                for rule in rules.split_terminator(';') {
                    filter.add(rule.starts_with('+'), &DeviceRule::parse(&rule[1..]).unwrap());
                }
                let allowed = filter.allows(DeviceNumbers { major: 195, minor: 4 });
                assert_eq!(allowed, expected, "{rules} on {version}");
            }
        }
    }

    #[test]
    fn parses_rules_as_strictly_as_lxc() {
        let rows = [
            ("a", Some("a")),
            ("c 195:* rwm # GPUs", Some("c 195:* rwm")),
            ("c\t195:00\tr", Some("c 195:0 r")),
            ("c 0775:* rwmx", Some("c 509:* rwm")),
        ];
        let rejected = [
            "c 195:*",
            "c  195:* rwm",
            "c 195:* rw # GPUs",
            "c 195 rwm",
            "x 1:1 r",
            "c",
            "a # all",
            "c 0509:* rwm",
            "c +509:* rwm",
            "c 4294967295:* rwm",
        ];
        for (text, expected) in rows.into_iter().chain(rejected.map(|text| (text, None))) {
            let read = DeviceRule::parse_like_lxc(text).map(|rule| rule.to_string());
            assert_eq!(read.as_deref(), expected, "{text}");
        }
    }
}
