//! The dependencies that a project declares.

use std::path::Path;

use toml::Value;

use super::Installation;
use crate::python::inspect::{Inspector, name_in};
use crate::source::paths;

/// What the project declares whose `.venv` this is, each with whether it asks for extras. Empty if
/// its build works its dependencies out.
pub fn dependencies(inspector: &Inspector, installation: &Installation) -> Vec<(String, bool)> {
    let Installation { prefix, project, .. } = installation;
    let files = project.clone().unwrap_or_else(|| match prefix.ends_with(".venv") {
        true => project_files(inspector, paths::folder_of(prefix)),
        false => Vec::new(),
    });
    let documents: Option<Vec<Value>> = files.iter().map(|it| toml::from_slice(it).ok()).collect();
    // A project that lists only its tools leaves what it runs with to another file.
    let documents =
        documents.filter(|all| all.iter().any(lists_more_than_tools)).unwrap_or_default();
    documents.iter().map(declared_in).collect::<Option<Vec<_>>>().unwrap_or_default().concat()
}

/// The `pyproject.toml` in `root`, and those of the members of its workspace.
fn project_files(inspector: &Inspector, root: &Path) -> Vec<Vec<u8>> {
    let read = |folder: &Path| inspector.bytes(&folder.join("pyproject.toml"));
    let Some(own) = read(root) else { return Vec::new() };
    let document = toml::from_slice::<Value>(&own).ok();
    let patterns =
        strings(document.as_ref().and_then(|it| value_at(it, "tool.uv.workspace.members")));
    let members = patterns.flat_map(|pattern| inspector.system.source.glob(root, pattern));
    members.filter_map(|folder| read(&folder)).chain([own]).collect()
}

/// `None` if its build works its dependencies out.
fn declared_in(document: &Value) -> Option<Vec<(String, bool)>> {
    let at = |key: &str| value_at(document, key);
    let tables =
        |key| at(key).and_then(Value::as_table).into_iter().flat_map(|table| table.values());
    if strings(at("project.dynamic")).any(|key| key == "dependencies")
        && at("tool.poetry").is_none()
    {
        return None;
    }
    let lists = ["project.dependencies", "tool.uv.dev-dependencies"].into_iter().filter_map(at);
    let lists =
        lists.chain(tables("project.optional-dependencies")).chain(tables("dependency-groups"));
    let lines =
        lists.flat_map(|list| strings(Some(list))).map(|line| (name_in(line), line.contains('[')));
    let groups = tables("tool.poetry.group").filter_map(|group| group.get("dependencies"));
    let of_poetry = at("tool.poetry.dependencies")
        .into_iter()
        .chain(groups)
        .filter_map(Value::as_table)
        .flatten();
    let of_poetry = of_poetry.map(|(name, entry)| (name_in(name), entry.get("extras").is_some()));
    Some(lines.chain(of_poetry).collect())
}

fn lists_more_than_tools(document: &Value) -> bool {
    let has = |key| {
        value_at(document, key).is_some_and(|it| it.as_array().is_none_or(|it| !it.is_empty()))
    };
    ["project.dependencies", "project.optional-dependencies", "tool.poetry.dependencies"]
        .into_iter()
        .any(has)
}

fn value_at<'a>(document: &'a Value, key: &str) -> Option<&'a Value> {
    key.split('.').try_fold(document, |table, key| table.get(key))
}

fn strings(list: Option<&Value>) -> impl Iterator<Item = &str> {
    list.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}
