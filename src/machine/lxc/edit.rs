//! Edits an LXC configuration file, preserving all other content byte for byte.

use std::collections::BTreeMap;

use super::{Config, syntax};

/// An edit to a configuration. Line numbers start at 1 and refer to the original file.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum ConfigEdit {
    Remove { line: usize },
    Replace { line: usize, key: String, value: String },
    Add { key: String, value: String },
}

impl Config {
    pub fn apply_edits(&self, edits: &[ConfigEdit]) -> Vec<u8> {
        let mut lines: Vec<Vec<u8>> = syntax::split(&self.bytes).map(Vec::from).collect();
        let ending = self.line_ending();
        let format =
            |key, value| [self.dialect.format_entry(key, value).as_bytes(), ending].concat();
        let mut insertions = BTreeMap::<usize, Vec<u8>>::new();
        for edit in edits {
            match edit {
                ConfigEdit::Add { key, value } => {
                    let line = self.insertion_line(key);
                    insertions.entry(line).or_default().extend(format(key, value));
                }
                ConfigEdit::Remove { line } => lines[line - 1].clear(),
                // An earlier edit removed this line.
                ConfigEdit::Replace { line, .. } if lines[line - 1].is_empty() => {}
                ConfigEdit::Replace { line, key, value } => lines[line - 1] = format(key, value),
            }
        }
        let mut edited = insertions.remove(&0).unwrap_or_default();
        for (number, line) in (1..).zip(lines) {
            edited.extend(line);
            if let Some(inserted) = insertions.remove(&number) {
                let lacks_newline = edited.last().is_some_and(|last| !b"\r\n".contains(last));
                edited.extend([if lacks_newline { ending } else { b"" }, &inserted].concat());
            }
        }
        edited
    }

    /// Returns the line after which to insert `key`: after every entry that could override it, and
    /// before any Proxmox snapshot section.
    fn insertion_line(&self, key: &str) -> usize {
        let prefix = key.trim_end_matches(".allow").trim_end_matches(".deny");
        let last_line = |has_key: &dyn Fn(&str) -> bool| {
            let entries = self.entries.iter().filter(|entry| self.is_in_main_file(entry));
            entries.filter(|entry| has_key(&entry.line.key)).map(|entry| entry.line.number).max()
        };
        let related = last_line(&|key| key.starts_with(prefix));
        let overriding = last_line(&|key| key == "lxc.include" || prefix.starts_with(key));
        let end = last_line(&|_| true).unwrap_or(0);
        related.map_or(end, |line| line.max(overriding.unwrap_or(0)))
    }

    fn line_ending(&self) -> &'static [u8] {
        let first = syntax::split(&self.bytes).next().unwrap_or_default();
        [&b"\r\n"[..], b"\r"].into_iter().find(|end| first.ends_with(end)).unwrap_or(b"\n")
    }

    pub fn diff(&self, edited: &[u8]) -> String {
        let (old, new) = (String::from_utf8_lossy(&self.bytes), String::from_utf8_lossy(edited));
        let name = self.path.to_string_lossy();
        similar::TextDiff::from_lines(&*old, &*new).unified_diff().header(&name, &name).to_string()
    }
}
