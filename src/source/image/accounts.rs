//! Looks up an image's `USER` in its `/etc/passwd` and `/etc/group`, as a container engine does.

use crate::source::Source;
use crate::source::permissions::User;

/// Resolves `USER[:GROUP]`, where each part is a name or an ID. Also returns the home folder, which
/// `pip install --user` installs into.
pub(super) fn look_up(spec: &str, source: &Source) -> Option<(User, String)> {
    let (name, group) = spec.split_once(':').unzip();
    let name = name.unwrap_or(spec);
    let name = if name.is_empty() { "0" } else { name };
    let [accounts, groups] =
        ["/etc/passwd", "/etc/group"].map(|file| source.read_text(file).unwrap_or_default());
    let entry = |text, name: &str| rows(text).find(|row| row[0] == name || row[2] == name);

    // The columns are `name:password:uid:gid:comment:home` and `name:password:gid:members`.
    let account = entry(&accounts, name).filter(|row| row.len() > 5);
    let fallback_id = if name == "root" { "0" } else { name };
    let id = account.as_ref().map_or(fallback_id, |row| row[2]).parse().ok()?;
    let groups = match (group, &account) {
        (Some(group), _) => vec![entry(&groups, group).map_or(group, |row| row[2]).parse().ok()?],
        (None, Some(account)) => {
            let joined = rows(&groups).filter(|row| row[3].split(',').any(|it| it == account[0]));
            joined.map(|row| row[2]).chain([account[3]]).flat_map(str::parse).collect()
        }
        (None, None) => vec![0],
    };
    Some((User { id, groups }, account.map_or("/", |row| row[5]).to_owned()))
}

fn rows(text: &str) -> impl Iterator<Item = Vec<&str>> {
    text.lines().map(|line| line.split(':').collect::<Vec<_>>()).filter(|row| row.len() > 3)
}
