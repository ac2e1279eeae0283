//! Computes the new contents of requirements files and `pyproject.toml` files after a change.

use std::path::PathBuf;

use itertools::Itertools;
use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table, Value};

use crate::error::{Error, Result};
use crate::packaging::{DependencyType, LockFile};
use crate::source::FileRewrite;

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// A change to a requirements file or to a `pyproject.toml`.
#[derive(Debug, Clone)]
pub struct DependencyEdit {
    pub path: PathBuf,
    pub kind: EditKind,
}

#[derive(Debug, Clone)]
pub enum EditKind {
    /// Replaces text within the line `number`, counted from 1.
    ReplaceInLine {
        number: usize,
        old: String,
        new: String,
    },
    AppendLines(Vec<String>),
    /// Replaces a project's requirement. Without `old` it adds, and without `new` it removes.
    Requirement {
        section: DependencyType,
        old: Option<String>,
        new: Option<String>,
    },
    /// Adds an index to a project, before its other indexes.
    AddIndex(String),
    /// Adds a `find-links` location to a project.
    AddLinks(String),
}

/// Returns one edit for each file that `changes` alter, among those that were read for `file`.
pub fn compute_edits(file: &LockFile, changes: &[DependencyEdit]) -> Result<Vec<FileRewrite>> {
    let mut edits = Vec::new();
    for (path, before) in file.contents() {
        let mut file_changes = changes.iter().filter(|change| change.path == path);
        let after = file_changes
            .try_fold(before.to_vec(), |bytes, change| change.kind.apply(bytes))
            .ok_or_else(|| Error::invalid(path, "the file's layout does not allow this edit"))?;
        if after != before {
            edits.push(FileRewrite { path: path.into(), before: before.into(), after });
        }
    }
    Ok(edits)
}

impl EditKind {
    fn apply(&self, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        match self {
            // A requirements file is edited as bytes, since its comments may be in any encoding.
            Self::ReplaceInLine { number, old, new } => {
                let mut lines = bytes.split_inclusive(|byte| *byte == b'\n');
                let start: usize = lines.by_ref().take(number - 1).map(<[u8]>::len).sum();
                let start = start + memchr::memmem::find(lines.next()?, old.as_bytes())?;
                bytes.splice(start..start + old.len(), new.bytes());
                Some(bytes)
            }
            Self::AppendLines(lines) => {
                let end = line_ending(&bytes);
                let start = if bytes.is_empty() || bytes.ends_with(b"\n") { "" } else { end };
                bytes.extend(format!("{start}{}{end}", lines.join(end)).bytes());
                Some(bytes)
            }
            Self::Requirement { section, old, new } => edit_toml(&bytes, |document| {
                change_requirement(document, section, old.as_deref(), new.as_deref())
            }),
            Self::AddIndex(url) => edit_toml(&bytes, |document| add_index(document, url)),
            Self::AddLinks(location) => edit_toml(&bytes, |document| add_links(document, location)),
        }
    }
}

pub fn line_ending(bytes: &[u8]) -> &'static str {
    if memchr::memmem::find(bytes, b"\r\n").is_some() { "\r\n" } else { "\n" }
}

/// Applies `change`, and restores the byte order mark and CRLF line endings, which toml_edit drops.
fn edit_toml(bytes: &[u8], change: impl FnOnce(&mut DocumentMut) -> Option<()>) -> Option<Vec<u8>> {
    let text = str::from_utf8(bytes).ok()?;
    let (mark, text) =
        text.strip_prefix(BYTE_ORDER_MARK).map_or(("", text), |it| (BYTE_ORDER_MARK, it));
    let mut document = text.parse::<DocumentMut>().ok()?;
    change(&mut document)?;
    let (edited, end) = (document.to_string(), line_ending(bytes));
    let last = if text.ends_with('\n') { end } else { "" };
    Some(format!("{mark}{}{last}", edited.lines().join(end)).into())
}

fn change_requirement(
    document: &mut DocumentMut,
    section: &DependencyType,
    old: Option<&str>,
    new: Option<&str>,
) -> Option<()> {
    let key_paths = match section {
        DependencyType::Main | DependencyType::Constraints => vec![vec!["project", "dependencies"]],
        DependencyType::Extra(name) => vec![vec!["project", "optional-dependencies", name]],
        // The `dev` group may also be in uv's legacy `dev-dependencies` list.
        DependencyType::Group(name) if name == "dev" => {
            vec![vec!["dependency-groups", name], vec!["tool", "uv", "dev-dependencies"]]
        }
        DependencyType::Group(name) => vec![vec!["dependency-groups", name]],
    };
    let position_in =
        |list: &Array| list.iter().position(|entry| entry.as_str().map(str::trim) == old);
    let is_target_list = |keys: &&Vec<&str>| {
        let list = keys.iter().try_fold(document.as_item(), |item, key| item.get(key));
        list.and_then(Item::as_array)
            .is_some_and(|list| old.is_none() || position_in(list).is_some())
    };
    let keys = key_paths.iter().find(is_target_list).unwrap_or(&key_paths[0]);
    let item = keys.iter().try_fold(document.as_item_mut(), |item, key| item.get_mut(key))?;
    let list = item.or_insert(Array::new().into()).as_array_mut()?;
    match (old, new) {
        (Some(_), Some(new)) => _ = list.replace(position_in(list)?, new),
        (Some(_), None) => remove_entry(list, position_in(list)?),
        (None, new) => push_entry(list, new?),
    }
    Some(())
}

/// Removes an entry but keeps the comments before it. toml_edit attaches them to the entry, even a
/// comment that ends the line above.
fn remove_entry(list: &mut Array, position: usize) {
    let removed = list.remove(position);
    let comments = leading_text(&removed).rsplit_once('\n').map_or("", |(comments, _)| comments);
    if let Some(next) = list.get_mut(position) {
        let prefix = format!("{comments}{}", leading_text(next));
        next.decor_mut().set_prefix(prefix);
    } else {
        list.set_trailing(format!("{comments}{}", list.trailing().as_str().unwrap_or_default()));
    }
}

/// Appends an entry, on a line of its own if the last entry is on one.
fn push_entry(list: &mut Array, line: &str) {
    let Some(last) = list.iter_mut().last() else { return list.push(line) };
    let Some((_, indent)) = leading_text(last).rsplit_once('\n') else { return list.push(line) };
    let indent = indent.to_owned();
    // What follows the last entry, such as its comment, stays on that entry's line.
    let mut after = last.decor().suffix().and_then(|it| it.as_str()).unwrap_or_default().to_owned();
    last.decor_mut().set_suffix("");
    after += list.trailing().as_str().unwrap_or_default();
    let (comments, closing) = after.split_at(after.rfind('\n').unwrap_or(after.len()));
    list.push_formatted(Value::from(line).decorated(format!("{comments}\n{indent}"), ""));
    list.set_trailing(closing);
}

fn leading_text(entry: &Value) -> &str {
    entry.decor().prefix().and_then(|it| it.as_str()).unwrap_or_default()
}

fn uv_table(document: &mut DocumentMut) -> Option<&mut Item> {
    let without_header = || {
        let mut table = Table::new();
        table.set_implicit(true);
        Item::Table(table)
    };
    let tool = document.entry("tool").or_insert_with(without_header);
    Some(tool.get_mut("uv")?.or_insert(without_header()))
}

fn add_links(document: &mut DocumentMut, location: &str) -> Option<()> {
    let links = uv_table(document)?.get_mut("find-links")?;
    push_entry(links.or_insert(Array::new().into()).as_array_mut()?, location);
    Some(())
}

fn add_index(document: &mut DocumentMut, url: &str) -> Option<()> {
    let uv = uv_table(document)?;
    let mut entry = Table::from_iter([("url", url)]);
    match uv.get_mut("index")?.or_insert(ArrayOfTables::new().into()) {
        Item::ArrayOfTables(others) => {
            entry.set_position(others.get(0).and_then(Table::position));
            *others = [entry].into_iter().chain(others.iter().cloned()).collect();
        }
        inline => inline.as_array_mut()?.insert(0, entry.into_inline_table()),
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(text: &str, old: Option<&str>, new: Option<&str>) -> String {
        let [old, new] = [old, new].map(|it| it.map(str::to_owned));
        let change = EditKind::Requirement { section: DependencyType::Main, old, new };
        String::from_utf8(change.apply(text.into()).unwrap()).unwrap()
    }

    #[test]
    fn preserves_comments_and_line_endings() {
        let text =
            "\u{feff}[project]\r\ndependencies = [\r\n  'a==1', # why a\r\n  'b', # why b\r\n]";
        assert_eq!(changed(text, Some("a==1"), Some("a==2")), text.replace("'a==1'", "\"a==2\""));
        assert_eq!(changed(text, None, Some("c")), text.replace("b\r\n]", "b\r\n  \"c\",\r\n]"));
        assert_eq!(changed(text, Some("b"), None), text.replace("\r\n  'b',", ""));
        assert_eq!(changed("[project]\n", None, Some("c")), "[project]\ndependencies = [\"c\"]\n");
    }

    #[test]
    fn inserts_new_index_first() {
        let rows =
            ["", "[[tool.uv.index]]\nurl = 'old'\n", "[tool.uv]\nindex = [{ url = 'old' }]\n"];
        for rest in rows {
            let text = format!("[project]\nname = 'a'\n{rest}");
            let after = EditKind::AddIndex("new".into()).apply(text.into()).unwrap();
            let document: toml::Table = toml::from_slice(&after).unwrap();
            let indexes = document["tool"]["uv"]["index"].as_array().unwrap();
            let urls = indexes.iter().map(|it| it["url"].as_str().unwrap()).join(" ");
            assert_eq!(urls, if rest.is_empty() { "new" } else { "new old" });
        }
    }
}
