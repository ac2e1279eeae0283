//! Builds the `sed` commands and edits that change single lines of a requirements file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use super::action::Action;
use crate::packaging::summaries::UrlOrPath;
use crate::packaging::{
    DependencyEdit, EditKind, IndexArgs, Install, LockFile, Pin, Pins, line_ending,
};
use crate::source::paths;
use crate::text::{quote, quote_all};

/// A requirements file or a `pylock.toml`.
#[derive(Debug, Clone)]
pub struct RequirementsFile {
    pub file: Arc<LockFile>,
    /// The file's pins that apply to this platform.
    pub pins: Pins,
}

/// A change to one line. `old` and `new` do not include the line's comment.
struct Replacement<'a> {
    pin: &'a Pin,
    old: &'a str,
    new: String,
}

impl RequirementsFile {
    pub(super) fn require(&self, install: &Install, indexes: &IndexArgs) -> Vec<Action> {
        let Install { packages, along, index_url, .. } = install;
        let conflicting = along.iter().filter(|it| self.pins.conflict_with(it));
        let wanted = packages.iter().chain(conflicting).collect_vec();
        if !self.can_edit(wanted.iter().flat_map(|line| self.pins.for_package(line))) {
            let from =
                index_url.iter().map(|url| format!(", from {}", quote(url.to_string()))).join("");
            let wanted = quote_all(if packages.is_empty() { along } else { packages });
            let file = quote(&self.file.path);
            return vec![Action::Manual(format!("# in {file}, require {wanted}{from}"))];
        }
        let (mut replacements, mut added) = (Vec::new(), self.index_lines(install, indexes));
        for line in wanted {
            let pins = self.pins.for_package(line).collect_vec();
            let mut changed =
                pins.iter().copied().filter(|pin| !pin.allows_pinned_version(line)).collect_vec();
            if changed.is_empty() {
                changed.extend(pins.first());
            }
            if pins.is_empty() {
                added.push(line.clone());
            }
            replacements.extend(changed.into_iter().map(|pin| {
                let old = self.file.line_without_comment(pin);
                let end = [";", " --"].iter().filter_map(|it| old.find(it)).min();
                let rest = &old[old[..end.unwrap_or(old.len())].trim_end().len()..];
                Replacement { pin, old, new: format!("{}{rest}", pin.add_extras_to(line)) }
            }));
        }
        self.edit(&replacements, added)
    }

    pub(super) fn remove(&self, names: &[String]) -> Vec<Action> {
        let pins = names.iter().flat_map(|name| self.pins.for_package(name)).collect_vec();
        if !pins.is_empty() && !self.can_edit(pins.iter().copied()) {
            let (file, names) = (quote(&self.file.path), quote_all(names));
            return vec![Action::Manual(format!("# in {file}, drop any line for {names}"))];
        }
        let commented_out = pins.into_iter().map(|pin| {
            let old = self.file.line_without_comment(pin);
            Replacement { pin, old, new: format!("# {old}") }
        });
        self.edit(&commented_out.collect_vec(), Vec::new())
    }

    /// Returns whether `pins` can be edited. Hashes need recompiling, and URLs may hold
    /// credentials.
    fn can_edit<'a>(&self, mut pins: impl Iterator<Item = &'a Pin>) -> bool {
        self.file.is_plain_requirements() && !pins.any(Pin::is_url_or_path)
    }

    /// Returns the index options that the file lacks, with relative paths and without credentials,
    /// since the file is shared.
    fn index_lines(&self, install: &Install, indexes: &IndexArgs) -> Vec<String> {
        let options = pip_index_options(install, indexes);
        let lines = options.map(|(option, location)| {
            format!("{option} {}", quote(location.format_for_file(&self.file.path)))
        });
        lines.filter(|line| !self.file.text().lines().any(|old| old.trim() == line)).collect()
    }

    /// Builds the edit. Its command finds lines by text, and changes nothing if one is missing.
    fn edit(&self, replacements: &[Replacement], added: Vec<String>) -> Vec<Action> {
        let (mut guards, mut changes) = (Vec::new(), Vec::new());
        let mut scripts = BTreeMap::<_, Vec<_>>::new();
        for Replacement { pin, old, new } in replacements.iter().filter(|it| it.old != it.new) {
            let path = PathBuf::from(&pin.location.path);
            let (text, replacement) = (escape(old, r"\.[(){}*+?^$|"), escape(new, r"\&/"));
            let (pattern, replacement) = match self.file.is_whole_line(pin) {
                true => (format!("^{text}$"), replacement),
                // The line may start with white space or a byte order mark, and end in a comment.
                false => {
                    (format!(r"^([^#[:alnum:]]*){text}(\s*$|\s+#)"), format!(r"\1{replacement}\2"))
                }
            };
            guards.push(format!("grep -Eq {} {}", quote(&pattern), quote_path(&path)));
            let script = format!("s/{}/{replacement}/", escape(&pattern, "/"));
            scripts.entry(path.clone()).or_default().push(script);
            let (number, old, new) = (pin.location.line.unwrap_or(1), old.to_string(), new.clone());
            changes
                .push(DependencyEdit { path, kind: EditKind::ReplaceInLine { number, old, new } });
        }
        if !added.is_empty() {
            let path = self.file.path.clone();
            let end = if line_ending(self.file.text().as_bytes()) == "\n" { "" } else { r"\r" };
            let appends = added.iter().map(|line| format!("$a {}{end}", escape(line, r"\")));
            scripts.entry(path.clone()).or_default().extend(appends);
            changes.push(DependencyEdit { path, kind: EditKind::AppendLines(added) });
        }
        let commands = scripts.iter().map(|(path, scripts)| {
            let scripts = scripts.iter().unique().map(|it| format!("-e {}", quote(it))).join(" ");
            format!("sed -Ei --follow-symlinks {scripts} {}", quote_path(path))
        });
        let otherwise =
            if guards.is_empty() { "" } else { " || (echo 'The file has changed.' >&2; false)" };
        let command = guards.into_iter().unique().chain(commands).join(" && ") + otherwise;
        Vec::from_iter((!changes.is_empty()).then_some(Action::Edit { command, changes }))
    }
}

/// Returns the flag and location of each index option that pip needs for `install`.
pub(super) fn pip_index_options(
    install: &Install,
    indexes: &IndexArgs,
) -> impl Iterator<Item = (&'static str, UrlOrPath)> {
    let extra = install.index_url.clone().map(|url| ("--extra-index-url", UrlOrPath::Url(url)));
    extra.into_iter().chain(indexes.repositories().map(|it| {
        (if it.is_flat() { "--find-links" } else { "--extra-index-url" }, it.location.clone())
    }))
}

/// Quotes `path` for a shell, so that it cannot be mistaken for an option.
fn quote_path(path: &Path) -> String {
    quote(if paths::text(path).starts_with('-') { Path::new(".").join(path) } else { path.into() })
}

/// Puts a backslash before each of the `special` characters.
fn escape(text: &str, special: &str) -> String {
    text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
}
