//! The lines of a configuration. Each is read as its author meant it, and marked if Proxmox or LXC
//! would read it otherwise, so that one stray space is reported as itself and not by its effects.

use std::path::Path;

use serde::Serialize;

use super::Rule;
use crate::machine::host::Cgroups;

const BYTE_ORDER_MARK: char = '\u{feff}';

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Dialect {
    Proxmox,
    Plain,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Line {
    /// From 1.
    pub number: usize,
    pub key: String,
    pub value: String,
    pub flaw: Option<Flaw>,
    /// For a mistyped line that reaches LXC.
    pub literal: Option<Literal>,
}

/// A key and a value as they stand in the file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Literal {
    pub key: String,
    pub value: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    /// The line has no effect.
    Ignored(&'static str),
    /// The line is read, and does not do what it was written for.
    Ineffective(&'static str),
    /// The container does not start.
    Refused(&'static str),
}

/// Each line with its ending, which for LXC may be a lone carriage return.
pub fn split(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let ending = if bytes.contains(&b'\n') { b'\n' } else { b'\r' };
    bytes.split_inclusive(move |byte| *byte == ending)
}

/// The lines that are in force. In Proxmox, snapshots and pending changes follow them.
pub fn live(bytes: &[u8], dialect: Dialect) -> impl Iterator<Item = &[u8]> {
    split(bytes).take_while(move |line| {
        let line = line.trim_ascii();
        dialect == Dialect::Plain || !(line.starts_with(b"[") && line.ends_with(b"]"))
    })
}

pub fn parse(bytes: &[u8], dialect: Dialect) -> Vec<Line> {
    let lines = (1..).zip(live(bytes, dialect).map(String::from_utf8_lossy));
    lines.filter_map(|(number, text)| Line::parse(number, &text, dialect)).collect()
}

impl Line {
    /// One that is in no file.
    pub(super) fn implied(key: &str, value: &str) -> Self {
        Self { number: 0, key: key.into(), value: value.into(), flaw: None, literal: None }
    }

    fn parse(number: usize, raw: &str, dialect: Dialect) -> Option<Self> {
        let text = raw.trim_start_matches(BYTE_ORDER_MARK).trim();
        let is_in_key = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let (key, rest) = text.split_at(text.find(|c| !is_in_key(c)).unwrap_or(text.len()));
        let is_lxc = key.starts_with("lxc.");
        let value = rest.trim_start().strip_prefix([':', '=']);
        if !is_lxc && (dialect == Dialect::Plain || key.is_empty() || value.is_none()) {
            return None;
        }
        let flaw = match dialect {
            Dialect::Proxmox => proxmox_flaw(raw, rest, is_lxc),
            Dialect::Plain => plain_flaw(raw, rest),
        };
        let is_odd_space = |c: char| c.is_whitespace() && !c.is_ascii();
        let value = value.unwrap_or(rest).trim().replace(is_odd_space, " ");
        let value = unquote(&value);
        let meant = key_for(value, key).filter(|meant| is_lxc && meant != key);
        let typo = match () {
            () if flaw.is_some() || !is_lxc => None,
            () if raw.contains(is_odd_space) => {
                Some("it holds a non-breaking space, as text from the web does")
            }
            () => meant.as_ref().map(|_| "its key is misspelled"),
        };
        let literal = typo.and(raw.split_once([':', '='])).map(|(key, value)| Literal {
            key: key.trim_ascii().into(),
            value: unquote(value.trim_ascii()).into(),
        });
        let (key, flaw) =
            (meant.unwrap_or_else(|| key.into()), flaw.or(typo.map(Flaw::Ineffective)));
        Some(Self { number, key, value: value.into(), flaw, literal })
    }
}

/// A device rule or a GPU's mount tells by its value which key it needs.
fn key_for(value: &str, written: &str) -> Option<String> {
    if value.starts_with("/dev/nvidia") && value.contains(" bind") {
        return Some("lxc.mount.entry".into());
    }
    let is_rule = written.contains("dev") && value.contains(':') && Rule::parse(value).is_some();
    let version = if written.contains('2') { Cgroups::V2 } else { Cgroups::V1 };
    let ending = written.rsplit('.').next()?;
    let verb = ["allow", "deny"].into_iter().find(|verb| ending.starts_with(&verb[..3]))?;
    is_rule.then(|| format!("{}.{verb}", version.lxc_prefix()))
}

/// `rest` is what follows the key.
fn proxmox_flaw(raw: &str, rest: &str, is_lxc: bool) -> Option<Flaw> {
    let separated = rest.starts_with(':') || (is_lxc && rest.trim_start().starts_with('='));
    Some(Flaw::Ignored(match raw {
        _ if raw.starts_with(BYTE_ORDER_MARK) => "it starts with a byte-order mark",
        _ if raw.starts_with(char::is_whitespace) => "it is indented",
        _ if raw.ends_with('\r') => "it ends in a carriage return without a line feed",
        _ if !separated => "its key is not followed directly by `:`",
        _ => return None,
    }))
}

fn plain_flaw(raw: &str, rest: &str) -> Option<Flaw> {
    if !raw.trim_start_matches([' ', '\t']).starts_with("lxc.") {
        Some(Flaw::Ignored("it starts with a byte-order mark or another invisible character"))
    } else if !rest.trim_start().starts_with('=') {
        Some(Flaw::Refused("its key is not followed by `=`; only Proxmox takes `:`"))
    } else {
        None
    }
}

fn unquote(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(value)
}

impl Dialect {
    /// By where the file lives or, for a copy, by what only one of the two would write.
    pub fn of(path: &Path, bytes: &[u8]) -> Self {
        let lines = parse(bytes, Self::Proxmox);
        let has = |keys: &[&str]| lines.iter().any(|line| keys.contains(&line.key.as_str()));
        let uses_colons =
            || parse(bytes, Self::Plain).iter().any(|it| it.flaw.is_some_and(Flaw::stops_start));
        if path.starts_with("/var/lib/lxc") {
            Self::Plain
        } else if path.starts_with("/etc/pve")
            || has(&["arch", "ostype", "rootfs", "unprivileged", "dev0"])
        {
            Self::Proxmox
        } else if has(&["lxc.rootfs.path", "lxc.uts.name"]) || !uses_colons() {
            Self::Plain
        } else {
            Self::Proxmox
        }
    }

    pub fn spell(self, key: &str, value: &str) -> String {
        let separator = if self == Self::Proxmox { ":" } else { " =" };
        format!("{key}{separator} {value}").trim_end().into()
    }

    pub fn name(self) -> &'static str {
        if self == Self::Proxmox { "Proxmox" } else { "LXC" }
    }
}

impl Flaw {
    pub fn stops_start(self) -> bool {
        matches!(self, Self::Refused(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn only(text: &str, dialect: Dialect) -> Line {
        let [line] = &parse(text.as_bytes(), dialect)[..] else { panic!("{text:?}") };
        line.clone()
    }

    #[test]
    fn every_spelling_means_the_same_and_some_are_flawed() {
        let rows = [
            // The line, then whether Proxmox and plain LXC take it.
            ("lxc.a = c 1:3 rwm\n", true, true),
            ("lxc.a=\"c 1:3 rwm\" \t\r\n", true, true),
            ("lxc.a: c 1:3 rwm\n", true, false),
            ("lxc.a : c 1:3 rwm\n", false, false),
            ("  lxc.a = c 1:3 rwm\n", false, true),
            ("lxc.a = c 1:3 rwm\r", false, true),
            ("\u{feff}lxc.a = c 1:3 rwm\n", false, false),
            ("lxc.a = c\u{a0}1:3 rwm\n", false, false),
        ];
        for (text, proxmox, plain) in rows {
            for (dialect, taken) in [(Dialect::Proxmox, proxmox), (Dialect::Plain, plain)] {
                let line = only(text, dialect);
                let seen = (line.key.as_str(), line.value.as_str(), line.flaw.is_none());
                assert_eq!(seen, ("lxc.a", "c 1:3 rwm", taken), "{text:?} in {dialect:?}");
            }
        }
    }

    #[test]
    fn comments_and_snapshots_are_not_live() {
        let text = "#lxc.a: 1\n\nlxc.b: 2\n[before-upgrade]\nlxc.c: 3\n";
        assert_eq!(only(text, Dialect::Proxmox).number, 3);
    }
}
