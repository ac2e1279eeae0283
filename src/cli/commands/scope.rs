//! Describes, for a report, which file was checked and which of its members, extras and groups.

use crate::packaging::{InstallSelection, LockFile};
use crate::report::ProjectScope;
use crate::source::paths;

pub fn from_file(file: &LockFile, selection: &InstallSelection) -> ProjectScope {
    let workspace = file.workspace.as_deref();
    let members =
        workspace.filter(|it| it.has_members()).into_iter().flat_map(|it| it.selected(selection));
    ProjectScope {
        project: workspace.map(|workspace| paths::text(workspace.root())),
        members: members.filter_map(|member| member.name.clone()).collect(),
        file: paths::text(&file.path),
        extras: selection.extra.clone(),
        groups: selection.group.clone(),
        ..ProjectScope::default()
    }
}
