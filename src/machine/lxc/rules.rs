//! Device rules, and the filter that a list of them makes. Neither version is "the last match wins".

use std::fmt;

use itertools::Itertools;

use crate::machine::host::{Cgroups, Numbers};

/// `TYPE MAJOR:MINOR ACCESS`, where `None` is `*`. A bare `a` has no access.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Rule {
    kind: char,
    pub major: Option<u32>,
    pub minor: Option<u32>,
    access: String,
}

#[derive(Debug, Clone)]
pub struct Filter {
    version: Cgroups,
    allows_by_default: bool,
    exceptions: Vec<Rule>,
    /// Whether any rule follows the last bare `a`, even one that changes nothing.
    has_rules: bool,
}

impl Rule {
    pub fn character(major: u32, minor: Option<u32>) -> Self {
        Self { kind: 'c', major: Some(major), minor, access: "rwm".into() }
    }

    pub fn with_access(self, access: &str) -> Self {
        Self { access: access.into(), ..self }
    }

    /// The rule that was meant, whether or not LXC [accepts](Self::as_lxc_reads) the spelling.
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split('#').next()?.split_whitespace();
        let kind = words.next()?.parse().ok().filter(|kind| "abc".contains(*kind))?;
        let Some(numbers) = words.next() else {
            return (kind == 'a').then(|| Self {
                kind,
                major: None,
                minor: None,
                access: "".into(),
            });
        };
        let number =
            |text: &str| if text == "*" { Some(None) } else { text.parse().ok().map(Some) };
        let (major, minor) = numbers.split_once(':')?;
        let access = access_in(words.next().unwrap_or("rwm"))?;
        Some(Self { kind, major: number(major)?, minor: number(minor)?, access })
    }

    /// The rule that LXC makes of this text. It wants single spaces, reads a number with a leading
    /// zero as octal, and stops reading after three letters of access.
    pub(super) fn as_lxc_reads(text: &str) -> Option<Self> {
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
        Some(Self {
            kind,
            major: number(major)?,
            minor: number(minor)?,
            access: access_in(access)?,
        })
    }

    /// The path and the access of a rule such as `/dev/nvidia-uvm rwm`.
    pub(super) fn by_path(text: &str) -> Option<(&str, String)> {
        let mut words = text.split(' ').filter(|word| !word.is_empty());
        Some((words.next().filter(|path| path.starts_with('/'))?, access_in(words.next()?)?))
    }

    pub(super) fn has_no_access(&self) -> bool {
        self.access.is_empty()
    }

    pub fn is_character(&self) -> bool {
        self.kind == 'c'
    }

    /// Whether it is about opening this device for reading and writing, as CUDA does.
    pub fn covers(&self, device: Numbers) -> bool {
        self.names(device) && self.access.contains('r') && self.access.contains('w')
    }

    fn names(&self, device: Numbers) -> bool {
        self.kind != 'b'
            && self.major.is_none_or(|major| major == device.major)
            && self.minor.is_none_or(|minor| minor == device.minor)
    }

    fn has_same_devices(&self, other: &Self) -> bool {
        (self.kind, self.major, self.minor) == (other.kind, other.major, other.minor)
    }
}

fn access_in(text: &str) -> Option<String> {
    let access: String = text.chars().take(3).collect();
    access.chars().all(|c| "rwm".contains(c)).then_some(access)
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let number = |number: Option<u32>| number.map_or("*".into(), |it| it.to_string());
        match self.access.as_str() {
            "" => write!(f, "{}", self.kind),
            access => {
                write!(f, "{} {}:{} {access}", self.kind, number(self.major), number(self.minor))
            }
        }
    }
}

impl Filter {
    /// A v1 cgroup starts as open as its parent. LXC's BPF program for v2 starts closed.
    pub fn new(version: Cgroups) -> Self {
        Self {
            version,
            allows_by_default: version == Cgroups::V1,
            exceptions: Vec::new(),
            has_rules: false,
        }
    }

    pub fn add(&mut self, allow: bool, rule: &Rule) {
        let sets_default = match self.version {
            Cgroups::V1 => rule.kind == 'a',
            Cgroups::V2 => rule.kind == 'a' && rule.has_no_access(),
        };
        self.has_rules = !sets_default;
        if sets_default {
            self.allows_by_default = allow;
            return self.exceptions.clear();
        }
        let is_exception = allow != self.allows_by_default;
        let mut alike = self.exceptions.iter_mut().filter(|it| it.has_same_devices(rule));
        match (self.version, is_exception, alike.next()) {
            // The kernel keeps one entry for each pair of numbers, and adds or takes away access.
            (Cgroups::V1, true, Some(known)) => known.access.push_str(&rule.access),
            (Cgroups::V1, false, Some(known)) => known.access.retain(|c| !rule.access.contains(c)),
            (_, true, _) => self.exceptions.push(rule.clone()),
            // LXC cancels only a rule that is the same to the letter.
            (_, false, _) => self.exceptions.retain(|known| known != rule),
        }
    }

    /// Whether allow rules make a difference. For v2, LXC attaches no program without a rule.
    pub fn is_closed(&self) -> bool {
        !self.allows_by_default && (self.version == Cgroups::V1 || self.has_rules)
    }

    /// A rule in force such as `a *:* rwm`. LXC compiles it to a return with no test before it, and
    /// the kernel refuses a program with code that cannot be reached.
    pub fn unloadable_rule(&self) -> Option<&Rule> {
        let is_total = |rule: &&Rule| {
            (rule.kind, rule.major, rule.minor) == ('a', None, None)
                && "rwm".chars().all(|access| rule.access.contains(access))
        };
        self.exceptions.iter().filter(|_| self.version == Cgroups::V2).find(is_total)
    }

    /// Whether deny rules make a difference.
    pub fn is_open(&self) -> bool {
        self.allows_by_default
    }

    pub fn allows(&self, device: Numbers) -> bool {
        if self.is_closed() {
            self.exceptions.iter().any(|rule| rule.covers(device))
        } else {
            self.denials_of(device).next().is_none()
        }
    }

    /// The deny rules that shut a device out of a filter that is otherwise open.
    pub fn denials_of(&self, device: Numbers) -> impl Iterator<Item = &Rule> {
        self.exceptions.iter().filter(|_| self.allows_by_default).filter(move |rule| {
            match self.version {
                Cgroups::V1 => rule.names(device) && rule.access.contains(['r', 'w']),
                Cgroups::V2 => rule.covers(device),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_versions_differ_where_their_sources_do() {
        let rows = [
            // The rules, then whether v1 and v2 let 195:4 be opened.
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
            for (version, expected) in [(Cgroups::V1, v1), (Cgroups::V2, v2)] {
                let mut filter = Filter::new(version);
                for rule in rules.split_terminator(';') {
                    filter.add(rule.starts_with('+'), &Rule::parse(&rule[1..]).unwrap());
                }
                let allowed = filter.allows(Numbers { major: 195, minor: 4 });
                assert_eq!(allowed, expected, "{rules} on {version}");
            }
        }
    }

    #[test]
    fn lxc_is_strict_about_spelling() {
        let rows = [
            ("a", Some("a")),
            ("c 195:* rwm # GPUs", Some("c 195:* rwm")),
            ("c\t195:00\tr", Some("c 195:0 r")),
            ("c 0775:* rwmx", Some("c 509:* rwm")),
        ];
        let unread = [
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
        for (text, expected) in rows.into_iter().chain(unread.map(|text| (text, None))) {
            let read = Rule::as_lxc_reads(text).map(|rule| rule.to_string());
            assert_eq!(read.as_deref(), expected, "{text}");
        }
    }
}
