//! Changes to a configuration that leave every other byte as it was.

use std::collections::BTreeMap;

use super::{Config, syntax};

/// Lines are numbered as in the file before any edit.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Edit {
    Remove { line: usize },
    Replace { line: usize, key: String, value: String },
    Add { key: String, value: String },
}

impl Config {
    pub fn edited(&self, edits: &[Edit]) -> Vec<u8> {
        let mut lines: Vec<Vec<u8>> = syntax::split(&self.bytes).map(Vec::from).collect();
        let ending = self.line_ending();
        let spell = |key, value| self.dialect.spell(key, value).into_bytes();
        let mut added = BTreeMap::<usize, Vec<u8>>::new();
        for edit in edits {
            match edit {
                Edit::Add { key, value } => {
                    let after = added.entry(self.place_for(key)).or_default();
                    after.extend([&spell(key, value), ending].concat());
                }
                Edit::Remove { line } => lines[line - 1].clear(),
                Edit::Replace { line, .. } if lines[line - 1].is_empty() => {}
                Edit::Replace { line, key, value } => {
                    lines[line - 1] = [&spell(key, value), ending].concat();
                }
            }
        }
        let mut edited = added.remove(&0).unwrap_or_default();
        for (number, line) in (1..).zip(lines) {
            edited.extend(line);
            if let Some(new) = added.remove(&number) {
                let is_open = edited.last().is_some_and(|last| !b"\r\n".contains(last));
                edited.extend([if is_open { ending } else { b"" }, &new].concat());
            }
        }
        edited
    }

    /// The line after which an entry goes: past all that could override it, and above any snapshot.
    fn place_for(&self, key: &str) -> usize {
        let family = key.trim_end_matches(".allow").trim_end_matches(".deny");
        let own = || self.entries.iter().filter(|it| self.owns(it)).map(|entry| &entry.line);
        let last = |prefix| own().filter(|it| it.key.starts_with(prefix)).map(|it| it.number).max();
        let end = own().map(|line| line.number).max().unwrap_or(0);
        let overriding =
            |line: &&syntax::Line| line.key == "lxc.include" || family.starts_with(&line.key);
        let last_overriding = own().filter(overriding).map(|line| line.number).max().unwrap_or(0);
        last(family).map_or(end, |kin| kin.max(last_overriding))
    }

    fn line_ending(&self) -> &'static [u8] {
        let first = syntax::split(&self.bytes).next().unwrap_or_default();
        [&b"\r\n"[..], b"\r"].into_iter().find(|it| first.ends_with(it)).unwrap_or(b"\n")
    }

    pub fn diff(&self, edited: &[u8]) -> String {
        let [old, new] =
            [&self.bytes, edited].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        let name = self.path.to_string_lossy();
        similar::TextDiff::from_lines(&old, &new).unified_diff().header(&name, &name).to_string()
    }
}
