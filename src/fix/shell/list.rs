//! Changes the lines of a requirements file, and leaves the rest of it as it is.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use super::action::Action;
use crate::packaging::summaries::Place;
use crate::packaging::{
    ChangeKind, FileChange, Indexes, Install, LockFile, Pin, Pins, line_ending,
};
use crate::source::paths;
use crate::text::{quote, quote_all};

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
        let own =
            install.index_url.iter().map(|url| ("--extra-index-url", Place::Url(url.clone())));
        let given = indexes.repositories().map(|it| {
            (if it.is_flat() { "--find-links" } else { "--extra-index-url" }, it.place.clone())
        });
        let lines = own.chain(given).map(|(option, place)| {
            format!("{option} {}", quote(place.as_written_in(&self.file.path)))
        });
        lines.filter(|line| !self.file.text().lines().any(|old| old.trim() == line)).collect()
    }

    /// The command finds each line by its text. It changes nothing unless all of them are still there.
    fn edit(&self, replacements: &[Replacement], added: Vec<String>) -> Vec<Action> {
        let (mut tests, mut changes) = (Vec::new(), Vec::new());
        let mut scripts = BTreeMap::<_, Vec<_>>::new();
        for Replacement { pin, old, new } in replacements.iter().filter(|it| it.old != it.new) {
            let path = PathBuf::from(&pin.location.path);
            let (text, replacement) = (escape(old, r"\.[(){}*+?^$|"), escape(new, r"\&/"));
            let (pattern, replacement) = match self.file.is_whole_line(pin) {
                true => (format!("^{text}$"), replacement),
                // Before it there may be white space or a byte order mark, and after it a comment.
                false => {
                    (format!(r"^([^#[:alnum:]]*){text}(\s*$|\s+#)"), format!(r"\1{replacement}\2"))
                }
            };
            tests.push(format!("grep -Eq {} {}", quote(&pattern), operand(&path)));
            scripts
                .entry(path.clone())
                .or_default()
                .push(format!("s/{}/{replacement}/", escape(&pattern, "/")));
            let (number, old, new) = (pin.location.line.unwrap_or(1), old.to_string(), new.clone());
            changes.push(FileChange { path, kind: ChangeKind::ReplaceInLine { number, old, new } });
        }
        if !added.is_empty() {
            let path = self.file.path.clone();
            let end = if line_ending(self.file.text().as_bytes()) == "\n" { "" } else { r"\r" };
            let appends = added.iter().map(|line| format!("$a {}{end}", escape(line, r"\")));
            scripts.entry(path.clone()).or_default().extend(appends);
            changes.push(FileChange { path, kind: ChangeKind::AppendLines(added) });
        }
        let commands = scripts.iter().map(|(path, scripts)| {
            let scripts =
                scripts.iter().unique().map(|script| format!("-e {}", quote(script))).join(" ");
            format!("sed -Ei --follow-symlinks {scripts} {}", operand(path))
        });
        let otherwise =
            if tests.is_empty() { "" } else { " || (echo 'The file has changed.' >&2; false)" };
        let command = tests.into_iter().unique().chain(commands).join(" && ") + otherwise;
        Vec::from_iter((!changes.is_empty()).then_some(Action::Edit { command, changes }))
    }
}

/// A path that cannot be taken for an option.
fn operand(path: &Path) -> String {
    quote(if paths::text(path).starts_with('-') { Path::new(".").join(path) } else { path.into() })
}

/// Puts a backslash before each of the `special` characters.
fn escape(text: &str, special: &str) -> String {
    text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
}
