//! How a report names the file that was checked, and the parts of it.

use crate::packaging::{LockFile, Selection};
use crate::report::Scope;
use crate::source::paths;

pub fn of_file(file: &LockFile, selection: &Selection) -> Scope {
    let workspace = file.workspace.as_deref();
    let members =
        workspace.filter(|it| it.has_members()).into_iter().flat_map(|it| it.selected(selection));
    Scope {
        project: workspace.map(|workspace| paths::text(workspace.root())),
        members: members.filter_map(|member| member.name.clone()).collect(),
        file: paths::text(&file.path),
        extras: selection.extra.clone(),
        groups: selection.group.clone(),
        ..Scope::default()
    }
}
