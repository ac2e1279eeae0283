//! One setting that LXC would act on, and where it comes from.

use std::path::Path;
use std::rc::Rc;

use super::syntax::Line;

#[derive(Debug, Clone)]
pub struct Entry {
    pub file: Rc<Path>,
    pub line: Line,
    /// In an instance of Incus or LXD, where `line` is implied or is one of `raw.lxc`.
    pub part: Option<Part>,
}

/// A setting or a device in a YAML file.
#[derive(Debug, Clone)]
pub struct Part {
    pub text: String,
    pub line: usize,
}

impl Entry {
    pub fn line_in_file(&self) -> usize {
        self.part.as_ref().map_or(self.line.number, |part| part.line)
    }

    /// `line 12`, or `line 2 of raw.lxc`.
    pub fn place(&self) -> String {
        let within = self.part.as_ref().map(|part| format!(" of {}", part.text));
        format!("line {}{}", self.line.number, within.unwrap_or_default())
    }
}

/// The entries with this key, less those that a later empty value clears.
pub(super) fn in_force<'a>(entries: &'a [Entry], key: &str) -> Vec<&'a Entry> {
    // `lxc.hook =` clears the hooks of every kind.
    let clears_family = |line: &Line| {
        line.key == "lxc.hook" && line.value.is_empty() && key.starts_with("lxc.hook.")
    };
    let all = entries.iter().rev().filter(|it| it.line.key == key || clears_family(&it.line));
    let mut kept: Vec<_> = all.take_while(|entry| !entry.line.value.is_empty()).collect();
    kept.reverse();
    kept
}
