//! Represents one setting that LXC would apply, with the file and line that it comes from.

use std::path::Path;
use std::rc::Rc;

use super::syntax::ParsedLine;

#[derive(Debug, Clone)]
pub struct ConfigEntry {
    pub file: Rc<Path>,
    pub line: ParsedLine,
    /// The origin in an Incus or LXD instance, where `line` is implied or belongs to `raw.lxc`.
    pub yaml_origin: Option<YamlOrigin>,
}

/// A setting or a device in a YAML file.
#[derive(Debug, Clone)]
pub struct YamlOrigin {
    pub text: String,
    pub line: usize,
}

impl ConfigEntry {
    pub fn line_in_file(&self) -> usize {
        self.yaml_origin.as_ref().map_or(self.line.number, |origin| origin.line)
    }

    /// Returns a label such as `line 12` or `line 2 of raw.lxc`.
    pub fn line_label(&self) -> String {
        let within = self.yaml_origin.as_ref().map(|origin| format!(" of {}", origin.text));
        format!("line {}{}", self.line.number, within.unwrap_or_default())
    }
}

/// Returns the entries with this key, except those that a later empty value clears.
pub(super) fn active_entries<'a>(entries: &'a [ConfigEntry], key: &str) -> Vec<&'a ConfigEntry> {
    // `lxc.hook =` clears the hooks of every kind.
    let clears_all_hooks = |line: &ParsedLine| {
        line.key == "lxc.hook" && line.value.is_empty() && key.starts_with("lxc.hook.")
    };
    let all = entries.iter().rev().filter(|it| it.line.key == key || clears_all_hooks(&it.line));
    let mut kept: Vec<_> = all.take_while(|entry| !entry.line.value.is_empty()).collect();
    kept.reverse();
    kept
}
