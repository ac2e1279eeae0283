//! Works out what changing a few requirements makes of the user's files.

use std::path::PathBuf;

use itertools::Itertools;
use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table, Value};

use super::file::LockFile;
use super::pins::Section;
use crate::error::{Error, Result};
use crate::source::Edit;

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// A change to a requirements file or to a `pyproject.toml`.
#[derive(Debug, Clone)]
pub struct FileChange {
    pub path: PathBuf,
    pub kind: ChangeKind,
}

#[derive(Debug, Clone)]
pub enum ChangeKind {
    /// Replaces text within the line of this number.
    ReplaceInLine {
        number: usize,
        old: String,
        new: String,
    },
    AppendLines(Vec<String>),
    /// Replaces `old` in one of a project's lists. Without `old` it adds, and without `new` it removes.
    Requirement {
        section: Section,
        old: Option<String>,
        new: Option<String>,
    },
    /// Gives a project this index, before its others.
    AddIndex(String),
    /// Gives a project this folder or page of wheels.
    AddLinks(String),
}

/// One edit for each of the files of `file` that `changes` alter.
pub fn edits_of(file: &LockFile, changes: &[FileChange]) -> Result<Vec<Edit>> {
    let mut edits = Vec::new();
    for (path, before) in file.contents() {
        let mut own = changes.iter().filter(|change| change.path == path);
        let after = own
            .try_fold(before.to_vec(), |bytes, change| change.kind.apply(bytes))
            .ok_or_else(|| Error::invalid(path, "it is not laid out so that it can be edited"))?;
        edits.extend((after != before).then(|| Edit {
            path: path.into(),
            before: before.into(),
            after,
        }));
    }
    Ok(edits)
}

impl ChangeKind {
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
            Self::AddLinks(place) => edit_toml(&bytes, |document| add_links(document, place)),
        }
    }
}

pub fn line_ending(bytes: &[u8]) -> &'static str {
    if memchr::memmem::find(bytes, b"\r\n").is_some() { "\r\n" } else { "\n" }
}

/// toml_edit keeps comments and layout, but not a byte order mark or Windows' line endings.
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
    section: &Section,
    old: Option<&str>,
    new: Option<&str>,
) -> Option<()> {
    let places = match section {
        Section::Main | Section::Constraints => vec![vec!["project", "dependencies"]],
        Section::Extra(name) => vec![vec!["project", "optional-dependencies", name]],
        // The group `dev` may also be in the list that uv had before there were groups.
        Section::Group(name) if name == "dev" => {
            vec![vec!["dependency-groups", name], vec!["tool", "uv", "dev-dependencies"]]
        }
        Section::Group(name) => vec![vec!["dependency-groups", name]],
    };
    let position_in =
        |list: &Array| list.iter().position(|entry| entry.as_str().map(str::trim) == old);
    let is_the_list = |keys: &&Vec<&str>| {
        let list = keys.iter().try_fold(document.as_item(), |item, key| item.get(key));
        list.and_then(Item::as_array)
            .is_some_and(|list| old.is_none() || position_in(list).is_some())
    };
    let keys = places.iter().find(is_the_list).unwrap_or(&places[0]);
    let item = keys.iter().try_fold(document.as_item_mut(), |item, key| item.get_mut(key))?;
    let list = item.or_insert(Array::new().into()).as_array_mut()?;
    match (old, new) {
        (Some(_), Some(new)) => _ = list.replace(position_in(list)?, new),
        (Some(_), None) => remove_entry(list, position_in(list)?),
        (None, new) => push_entry(list, new?),
    }
    Some(())
}

/// The comments before an entry belong to it in toml_edit, though one may end the line above.
fn remove_entry(list: &mut Array, position: usize) {
    let removed = list.remove(position);
    let comments = prefix_of(&removed).rsplit_once('\n').map_or("", |(comments, _)| comments);
    match list.get_mut(position) {
        Some(next) => {
            let prefix = format!("{comments}{}", prefix_of(next));
            next.decor_mut().set_prefix(prefix);
        }
        None => {
            list.set_trailing(format!("{comments}{}", list.trailing().as_str().unwrap_or_default()))
        }
    }
}

/// On a line of its own, if the last entry has one.
fn push_entry(list: &mut Array, line: &str) {
    let indent =
        list.iter().last().and_then(|last| Some(prefix_of(last).rsplit_once('\n')?.1.to_owned()));
    let Some(indent) = indent else { return list.push(line) };
    // What follows the last entry, such as its comment, stays on that entry's line.
    let last = list.iter_mut().last().map(Value::decor_mut);
    let suffix = last.map(|decor| {
        let suffix = decor.suffix().and_then(|it| it.as_str()).unwrap_or_default().to_owned();
        decor.set_suffix("");
        suffix
    });
    let after =
        format!("{}{}", suffix.unwrap_or_default(), list.trailing().as_str().unwrap_or_default());
    let (comments, closing) = after.split_at(after.rfind('\n').unwrap_or(after.len()));
    list.push_formatted(Value::from(line).decorated(format!("{comments}\n{indent}"), ""));
    list.set_trailing(closing);
}

fn prefix_of(entry: &Value) -> &str {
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

fn add_links(document: &mut DocumentMut, place: &str) -> Option<()> {
    let links = uv_table(document)?.get_mut("find-links")?;
    push_entry(links.or_insert(Array::new().into()).as_array_mut()?, place);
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
        let change = ChangeKind::Requirement { section: Section::Main, old, new };
        String::from_utf8(change.apply(text.into()).unwrap()).unwrap()
    }

    #[test]
    fn a_project_keeps_its_comments_and_its_line_endings() {
        let text =
            "\u{feff}[project]\r\ndependencies = [\r\n  'a==1', # why a\r\n  'b', # why b\r\n]";
        assert_eq!(changed(text, Some("a==1"), Some("a==2")), text.replace("'a==1'", "\"a==2\""));
        assert_eq!(changed(text, None, Some("c")), text.replace("b\r\n]", "b\r\n  \"c\",\r\n]"));
        assert_eq!(changed(text, Some("b"), None), text.replace("\r\n  'b',", ""));
        assert_eq!(changed("[project]\n", None, Some("c")), "[project]\ndependencies = [\"c\"]\n");
    }

    #[test]
    fn a_new_index_comes_before_the_others() {
        let rows =
            ["", "[[tool.uv.index]]\nurl = 'old'\n", "[tool.uv]\nindex = [{ url = 'old' }]\n"];
        for rest in rows {
            let text = format!("[project]\nname = 'a'\n{rest}");
            let after = ChangeKind::AddIndex("new".into()).apply(text.into()).unwrap();
            let document: toml::Table = toml::from_slice(&after).unwrap();
            let indexes = document["tool"]["uv"]["index"].as_array().unwrap();
            let urls = indexes.iter().map(|it| it["url"].as_str().unwrap()).join(" ");
            assert_eq!(urls, if rest.is_empty() { "new" } else { "new old" });
        }
    }
}
