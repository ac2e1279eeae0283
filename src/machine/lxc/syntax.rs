//! Parses each line of a configuration as its author intended, and marks the line if Proxmox or LXC
//! would read it differently. The report can then name a stray space instead of its symptoms.

use std::path::Path;

use serde::Serialize;

use super::DeviceRule;
use crate::machine::host::CgroupVersion;

const BYTE_ORDER_MARK: char = '\u{feff}';

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Dialect {
    Proxmox,
    #[default]
    Plain,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ParsedLine {
    /// The line number, starting at 1, or 0 for an implied line.
    pub number: usize,
    pub key: String,
    pub value: String,
    pub error: Option<LineError>,
    /// The text as written, if the line has a typo and still reaches LXC.
    pub literal: Option<RawEntry>,
}

/// A key and a value exactly as they are written in the file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RawEntry {
    pub key: String,
    pub value: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LineError {
    /// The line has no effect.
    Ignored(&'static str),
    /// The line is read, but does not have the intended effect.
    Ineffective(&'static str),
    /// The container does not start.
    Refused(&'static str),
}

/// Splits `bytes` into lines and keeps the endings. LXC also accepts a lone carriage return.
pub fn split(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let ending = if bytes.contains(&b'\n') { b'\n' } else { b'\r' };
    bytes.split_inclusive(move |byte| *byte == ending)
}

/// Returns the lines that apply. In Proxmox, these come before snapshots and pending changes.
pub fn active_lines(bytes: &[u8], dialect: Dialect) -> impl Iterator<Item = &[u8]> {
    split(bytes).take_while(move |line| {
        let line = line.trim_ascii();
        dialect == Dialect::Plain || !(line.starts_with(b"[") && line.ends_with(b"]"))
    })
}

pub fn parse(bytes: &[u8], dialect: Dialect) -> Vec<ParsedLine> {
    let lines = (1..).zip(active_lines(bytes, dialect).map(String::from_utf8_lossy));
    lines.filter_map(|(number, text)| ParsedLine::parse(number, &text, dialect)).collect()
}

impl ParsedLine {
    /// Creates a line that the container manager adds, and that is not in any file.
    pub(super) fn implied(key: &str, value: &str) -> Self {
        Self { number: 0, key: key.into(), value: value.into(), error: None, literal: None }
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
        let error = match dialect {
            Dialect::Proxmox => proxmox_error(raw, rest, is_lxc),
            Dialect::Plain => plain_error(raw, rest),
        };
        let is_unicode_space = |c: char| c.is_whitespace() && !c.is_ascii();
        let value = value.unwrap_or(rest).trim().replace(is_unicode_space, " ");
        let value = unquote(&value);
        let intended_key = infer_key(value, key).filter(|intended| is_lxc && intended != key);
        let typo = match () {
            () if error.is_some() || !is_lxc => None,
            () if raw.contains(is_unicode_space) => {
                Some("it holds a non-breaking space, as text from the web does")
            }
            () => intended_key.as_ref().map(|_| "its key is misspelled"),
        };
        let literal = typo.and(raw.split_once([':', '='])).map(|(key, value)| RawEntry {
            key: key.trim_ascii().into(),
            value: unquote(value.trim_ascii()).into(),
        });
        let key = intended_key.unwrap_or_else(|| key.into());
        let error = error.or(typo.map(LineError::Ineffective));
        Some(Self { number, key, value: value.into(), error, literal })
    }
}

/// Infers the intended key of a device rule or a GPU mount from its value.
fn infer_key(value: &str, written: &str) -> Option<String> {
    if value.starts_with("/dev/nvidia") && value.contains(" bind") {
        return Some("lxc.mount.entry".into());
    }
    let is_rule =
        written.contains("dev") && value.contains(':') && DeviceRule::parse(value).is_some();
    let version = if written.contains('2') { CgroupVersion::V2 } else { CgroupVersion::V1 };
    let ending = written.rsplit('.').next()?;
    let verb = ["allow", "deny"].into_iter().find(|verb| ending.starts_with(&verb[..3]))?;
    is_rule.then(|| format!("{}.{verb}", version.lxc_prefix()))
}

/// Returns why Proxmox ignores the line `raw`. `rest` is the text after the key.
fn proxmox_error(raw: &str, rest: &str, is_lxc: bool) -> Option<LineError> {
    let separated = rest.starts_with(':') || (is_lxc && rest.trim_start().starts_with('='));
    Some(LineError::Ignored(match raw {
        _ if raw.starts_with(BYTE_ORDER_MARK) => "it starts with a byte-order mark",
        _ if raw.starts_with(char::is_whitespace) => "it is indented",
        _ if raw.ends_with('\r') => "it ends in a carriage return without a line feed",
        _ if !separated => "its key is not followed directly by `:`",
        _ => return None,
    }))
}

fn plain_error(raw: &str, rest: &str) -> Option<LineError> {
    if !raw.trim_start_matches([' ', '\t']).starts_with("lxc.") {
        Some(LineError::Ignored("it starts with a byte-order mark or another invisible character"))
    } else if !rest.trim_start().starts_with('=') {
        Some(LineError::Refused("its key is not followed by `=`; only Proxmox takes `:`"))
    } else {
        None
    }
}

pub(super) fn is_true(value: &str) -> bool {
    ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str())
}

fn unquote(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(value)
}

impl Dialect {
    /// Detects the dialect from the file's location or, for a copy, from its keys and separators.
    pub fn detect(path: &Path, bytes: &[u8]) -> Self {
        let lines = parse(bytes, Self::Proxmox);
        let has = |keys: &[&str]| lines.iter().any(|line| keys.contains(&line.key.as_str()));
        let uses_colons = || {
            parse(bytes, Self::Plain)
                .iter()
                .any(|it| it.error.is_some_and(LineError::prevents_start))
        };
        let is_proxmox = path.starts_with("/etc/pve")
            || has(&["arch", "ostype", "rootfs", "unprivileged", "dev0"])
            || (!has(&["lxc.rootfs.path", "lxc.uts.name"]) && uses_colons());
        if is_proxmox && !path.starts_with("/var/lib/lxc") { Self::Proxmox } else { Self::Plain }
    }

    pub fn format_entry(self, key: &str, value: &str) -> String {
        let separator = if self == Self::Proxmox { ":" } else { " =" };
        format!("{key}{separator} {value}").trim_end().into()
    }

    pub fn name(self) -> &'static str {
        if self == Self::Proxmox { "Proxmox" } else { "LXC" }
    }
}

impl LineError {
    pub fn prevents_start(self) -> bool {
        matches!(self, Self::Refused(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_one(text: &str, dialect: Dialect) -> ParsedLine {
        let [line] = &parse(text.as_bytes(), dialect)[..] else { panic!("{text:?}") };
        line.clone()
    }

    #[test]
    fn parses_all_spellings_and_marks_rejected_ones() {
        let rows = [
            // Each row has the line, then whether Proxmox and plain LXC accept it.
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
            for (dialect, is_accepted) in [(Dialect::Proxmox, proxmox), (Dialect::Plain, plain)] {
                let line = parse_one(text, dialect);
                let seen = (line.key.as_str(), line.value.as_str(), line.error.is_none());
                assert_eq!(seen, ("lxc.a", "c 1:3 rwm", is_accepted), "{text:?} in {dialect:?}");
            }
        }
    }

    #[test]
    fn skips_comments_and_snapshots() {
        let text = "#lxc.a: 1\n\nlxc.b: 2\n[before-upgrade]\nlxc.c: 3\n";
        assert_eq!(parse_one(text, Dialect::Proxmox).number, 3);
    }
}
