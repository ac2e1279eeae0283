//! Reads the dependencies that a project declares in `pyproject.toml`.

use std::path::Path;

use toml::Value;

use super::PythonInstall;
use crate::python::inspect::{Inspector, requirement_name};
use crate::source::paths;

/// Returns the dependencies of the project that owns this `.venv`, as `(name, has_extras)`. Returns
/// an empty list if the dependencies are dynamic.
pub fn dependencies(inspector: &Inspector, installation: &PythonInstall) -> Vec<(String, bool)> {
    let PythonInstall { prefix, project, .. } = installation;
    let files = project.clone().unwrap_or_else(|| match prefix.ends_with(".venv") {
        true => read_pyprojects(inspector, paths::parent(prefix)),
        false => Vec::new(),
    });
    let documents: Option<Vec<Value>> = files.iter().map(|it| toml::from_slice(it).ok()).collect();
    // A project with only dev dependencies probably lists the rest in a requirements file.
    let documents =
        documents.filter(|all| all.iter().any(has_runtime_dependencies)).unwrap_or_default();
    documents
        .iter()
        .map(parse_dependencies)
        .collect::<Option<Vec<_>>>()
        .unwrap_or_default()
        .concat()
}

/// Reads the `pyproject.toml` of `root` and of each of its workspace members.
fn read_pyprojects(inspector: &Inspector, root: &Path) -> Vec<Vec<u8>> {
    let read = |folder: &Path| inspector.read_file(&folder.join("pyproject.toml"));
    let Some(root_file) = read(root) else { return Vec::new() };
    let document = toml::from_slice::<Value>(&root_file).ok();
    let patterns =
        string_items(document.as_ref().and_then(|it| get_dotted(it, "tool.uv.workspace.members")));
    let members = patterns.flat_map(|pattern| inspector.system.source.glob(root, pattern));
    members.filter_map(|folder| read(&folder)).chain([root_file]).collect()
}

/// Returns the dependencies in one `pyproject.toml`, or `None` if they are dynamic.
fn parse_dependencies(document: &Value) -> Option<Vec<(String, bool)>> {
    let get = |key: &str| get_dotted(document, key);
    let tables =
        |key| get(key).and_then(Value::as_table).into_iter().flat_map(|table| table.values());
    let is_dynamic = string_items(get("project.dynamic")).any(|key| key == "dependencies");
    if is_dynamic && get("tool.poetry").is_none() {
        return None;
    }
    let lists = ["project.dependencies", "tool.uv.dev-dependencies"].into_iter().filter_map(get);
    let lists =
        lists.chain(tables("project.optional-dependencies")).chain(tables("dependency-groups"));
    let requirements = lists.flat_map(|list| string_items(Some(list)));
    let standard = requirements.map(|line| (requirement_name(line), line.contains('[')));
    let groups = tables("tool.poetry.group").filter_map(|group| group.get("dependencies"));
    let poetry_tables = get("tool.poetry.dependencies").into_iter().chain(groups);
    let poetry = poetry_tables.filter_map(Value::as_table).flatten();
    let poetry =
        poetry.map(|(name, entry)| (requirement_name(name), entry.get("extras").is_some()));
    Some(standard.chain(poetry).collect())
}

fn has_runtime_dependencies(document: &Value) -> bool {
    let keys =
        ["project.dependencies", "project.optional-dependencies", "tool.poetry.dependencies"];
    let mut values = keys.into_iter().filter_map(|key| get_dotted(document, key));
    values.any(|value| value.as_array().is_none_or(|list| !list.is_empty()))
}

fn get_dotted<'a>(document: &'a Value, key: &str) -> Option<&'a Value> {
    key.split('.').try_fold(document, |table, key| table.get(key))
}

fn string_items(list: Option<&Value>) -> impl Iterator<Item = &str> {
    list.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}
