//! Changes the lines of a requirements file, and leaves the rest of it as it is.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use super::action::Action;
use crate::findings::Install;
use crate::lock::{ChangeKind, FileChange, Indexes, LockFile, Pin, Pins, line_ending};
use crate::source::paths;
use crate::summaries::Place;
use crate::words::{quote, quote_all};

/// A requirements file or a `pylock.toml`.
#[derive(Debug, Clone)]
pub struct List {
    pub file: Arc<LockFile>,
    /// Those that apply to this platform.
    pub pins: Pins,
}

/// A change to one line, which is given without its comment.
struct Replacement<'a> {
    pin: &'a Pin,
    old: &'a str,
    new: String,
}

impl List {
    pub(super) fn require(&self, install: &Install, indexes: &Indexes) -> Vec<Action> {
        let Install { packages, along, index_url, .. } = install;
        let is_in_the_way =
            |line: &&String| self.pins.for_package(line).any(|pin| !pin.admits(line));
        let wanted = packages.iter().chain(along.iter().filter(is_in_the_way)).collect_vec();
        if !self.can_edit(wanted.iter().flat_map(|line| self.pins.for_package(line))) {
            let from =
                index_url.iter().map(|url| format!(", from {}", quote(url.to_string()))).join("");
            let wanted = quote_all(if packages.is_empty() { along } else { packages });
            return vec![Action::Manual(format!(
                "# in {}, require {wanted}{from}",
                quote(&self.file.path)
            ))];
        }
        let (mut replacements, mut added) = (Vec::new(), self.index_lines(install, indexes));
        for line in wanted {
            let pins = self.pins.for_package(line).collect_vec();
            let mut changed = pins.iter().copied().filter(|pin| !pin.admits(line)).collect_vec();
            if changed.is_empty() {
                changed.extend(pins.first());
            }
            if pins.is_empty() {
                added.push(line.clone());
            }
            replacements.extend(changed.into_iter().map(|pin| {
                let old = self.file.code_of(pin);
                let end =
                    [";", " --"].iter().filter_map(|it| old.find(it)).min().unwrap_or(old.len());
                let rest = &old[old[..end].trim_end().len()..];
                Replacement { pin, old, new: format!("{}{rest}", pin.with_own_extras(line)) }
            }));
        }
        self.edit(&replacements, added)
    }

    pub(super) fn drop(&self, names: &[String]) -> Vec<Action> {
        let pins = names.iter().flat_map(|name| self.pins.for_package(name)).collect_vec();
        if !pins.is_empty() && !self.can_edit(pins.iter().copied()) {
            let (file, names) = (quote(&self.file.path), quote_all(names));
            return vec![Action::Manual(format!("# in {file}, drop any line for {names}"))];
        }
        let commented_out = pins.into_iter().map(|pin| {
            let old = self.file.code_of(pin);
            Replacement { pin, old, new: format!("# {old}") }
        });
        self.edit(&commented_out.collect_vec(), Vec::new())
    }

    /// A file with hashes has to be compiled again, and a URL may hold credentials.
    fn can_edit<'a>(&self, mut pins: impl Iterator<Item = &'a Pin>) -> bool {
        self.file.is_plain_list() && !pins.any(Pin::names_a_place)
    }

    /// The file is shared, so it gets no credentials, and its paths start from its own folder.
    fn index_lines(&self, install: &Install, indexes: &Indexes) -> Vec<String> {
        let folder = std::path::absolute(paths::folder_or_dot(&self.file.path)).unwrap_or_default();
        let own =
            install.index_url.iter().map(|url| ("--extra-index-url", Place::Url(url.clone())));
        let given = indexes.repositories().map(|it| {
            (if it.is_flat() { "--find-links" } else { "--extra-index-url" }, it.place.clone())
        });
        let lines = own.chain(given).map(|(option, place)| match &place {
            Place::File(path) if let Ok(inside) = path.strip_prefix(&folder) => {
                format!("{option} {}", quote(Path::new(".").join(inside)))
            }
            _ => format!("{option} {}", quote(place.to_string())),
        });
        lines.filter(|line| !self.file.text().lines().any(|old| old.trim() == line)).collect()
    }

    /// The command finds each line by its text. It changes nothing unless all of them are still there.
    fn edit(&self, replacements: &[Replacement], added: Vec<String>) -> Vec<Action> {
        let (mut tests, mut commands, mut changes) = (Vec::new(), Vec::new(), Vec::new());
        let changing = replacements.iter().filter(|it| it.old != it.new);
        for (path, replacements) in changing
            .into_group_map_by(|it| &it.pin.location.path)
            .into_iter()
            .sorted_by_key(|it| it.0)
        {
            let file =
                quote(if path.starts_with('-') { format!("./{path}") } else { path.clone() });
            let mut scripts = Vec::new();
            for Replacement { pin, old, new } in replacements {
                // Before the text there may be white space or a byte order mark, and after it a comment.
                let pattern =
                    format!(r"^([^#[:alnum:]]*){}(\s*$|\s+#)", escape(old, r"\.[(){}*+?^$|"));
                tests.push(format!("grep -Eq {} {file}", quote(&pattern)));
                let (pattern, text) = (escape(&pattern, "/"), escape(new, r"\&/"));
                scripts.push(format!("-e {}", quote(format!(r"s/{pattern}/\1{text}\2/"))));
                let (number, old, new) =
                    (pin.location.line.unwrap_or(1), old.to_string(), new.clone());
                changes.push(FileChange {
                    path: PathBuf::from(path),
                    kind: ChangeKind::ReplaceInLine { number, old, new },
                });
            }
            commands.push(format!(
                "sed -Ei --follow-symlinks {} {file}",
                scripts.iter().unique().join(" ")
            ));
        }
        if !added.is_empty() {
            let (text, file) = (self.file.text(), quote(&self.file.path));
            let end = line_ending(text.as_bytes()).escape_default();
            // The file may have lost its last newline by the time that this is pasted.
            commands.push(format!(
                "sed -i --follow-symlinks '$a\\' {file} && printf '%s{end}' {} >> {file}",
                quote_all(&added)
            ));
            changes.push(FileChange {
                path: self.file.path.clone(),
                kind: ChangeKind::AppendLines(added),
            });
        }
        let otherwise =
            if tests.is_empty() { "" } else { " || (echo 'The file has changed.' >&2; false)" };
        let command = format!("{}{otherwise}", tests.iter().unique().chain(&commands).join(" && "));
        Vec::from_iter((!changes.is_empty()).then_some(Action::Edit { command, changes }))
    }
}

/// Puts a backslash before each of the `special` characters.
fn escape(text: &str, special: &str) -> String {
    text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
}
