//! Which of its own modules a package imports no matter what. This is a scan of lines, not a
//! parser: it follows statements at the top level of a file, and errs towards "not always".

use std::path::{Path, PathBuf};

use memchr::memmem;
use rustc_hash::FxHashSet;

use crate::source::Source;

/// Stops the scan of a package that imports half the world.
const MODULE_LIMIT: usize = 2000;

/// What importing one module always brings in.
#[derive(Debug, Default)]
pub struct Closure {
    /// Those of other packages are listed, and not followed.
    modules: FxHashSet<String>,
    texts: Vec<Vec<u8>>,
}

impl Closure {
    /// `package_folder` is the folder of the top-level package that `module` is in.
    pub fn of(source: &Source, package_folder: &Path, module: &str) -> Self {
        let top_level = module.split('.').next().unwrap_or(module);
        let mut closure = Self::default();
        let mut plain_files = FxHashSet::default();
        let mut pending = vec![module.to_owned()];
        while let Some(module) = pending.pop().filter(|_| closure.texts.len() < MODULE_LIMIT) {
            let parent = module.rsplit_once('.').map(|(parent, _)| parent);
            let mut parts = module.split('.');
            let is_member = parent.is_some_and(|parent| plain_files.contains(parent));
            if is_member
                || !closure.modules.insert(module.clone())
                || parts.next() != Some(top_level)
            {
                continue;
            }
            pending.extend(parent.map(str::to_owned));
            let path = package_folder.join(parts.collect::<PathBuf>());
            let (text, package) = match source.read(path.join("__init__.py")) {
                Ok(text) => (text, Some(module.as_str())),
                Err(_) => {
                    let Ok(text) = source.read(path.with_extension("py")) else { continue };
                    plain_files.insert(module.clone());
                    (text, parent)
                }
            };
            let head = String::from_utf8_lossy(up_to_last_import(&text));
            pending.extend(unconditional_imports(&head, package.unwrap_or_default()));
            closure.texts.push(text);
        }
        closure
    }

    pub fn imports(&self, module: &str) -> bool {
        self.modules.contains(module)
    }

    /// Whether these modules hold this text anywhere, as they would to open a library by name.
    pub fn mentions(&self, text: &str) -> bool {
        self.texts.iter().any(|source| memmem::find(source, text.as_bytes()).is_some())
    }

    /// Whether a statement that always runs, and is not a docstring, holds this word.
    pub fn always_names(&self, word: &str) -> bool {
        let names_it = |text: &Vec<u8>| {
            let text = String::from_utf8_lossy(text);
            let code = logical_lines(&text)
                .into_iter()
                .filter(|(indent, line)| *indent == 0 && !line.starts_with(['"', '\'']));
            code.flat_map(|(_, line)| line.split(|c: char| !c.is_alphanumeric() && c != '_'))
                .any(|it| it == word)
        };
        self.texts.iter().filter(|text| memmem::find(text, word.as_bytes()).is_some()).any(names_it)
    }
}

/// Most of a file is definitions that come after all its imports, and need not be scanned.
fn up_to_last_import(text: &[u8]) -> &[u8] {
    let starts_with = |at: &usize, words: &[&str]| {
        words.iter().any(|it| text[at + 1..].starts_with(it.as_bytes()))
    };
    let last = memchr::memrchr_iter(b'\n', text)
        .find(|at| starts_with(at, &["import ", "from ", "try:"]))
        .unwrap_or(0);
    let mut later_lines = memchr::memchr_iter(b'\n', &text[last..]).map(|at| last + at);
    &text[..later_lines.find(|at| starts_with(at, &["def ", "class "])).unwrap_or(text.len())]
}

/// Absolute names. `from a import b` gives `a` and `a.b`, since `b` may be a module.
pub fn unconditional_imports(text: &str, package: &str) -> Vec<String> {
    let mut imports = Vec::new();
    let lines = logical_lines(text);
    let mut blocks = lines.chunk_by(|_, next| next.0 > 0).peekable();
    while let Some(block) = blocks.next() {
        let (head, body) = (block[0].1, &block[1..]);
        let mut statements = vec![head];
        if head.starts_with("try") && head.trim_end().ends_with(':') {
            // A handler that raises again only rewords the failure.
            let mut always_raises = true;
            while let Some(handler) = blocks.next_if(|block| block[0].1.starts_with("except")) {
                always_raises &= outermost(&handler[1..]).any(|line| line.starts_with("raise"));
            }
            statements.extend(outermost(body).filter(|_| always_raises));
        }
        imports
            .extend(statements.into_iter().flat_map(|statement| imported_by(statement, package)));
    }
    imports
}

fn outermost<'a>(body: &[(usize, &'a str)]) -> impl Iterator<Item = &'a str> {
    let depth = body.first().map(|(indent, _)| *indent);
    body.iter().filter(move |(indent, _)| Some(*indent) == depth).map(|(_, line)| *line)
}

fn imported_by(statement: &str, package: &str) -> Vec<String> {
    if !statement.starts_with("import ") && !statement.starts_with("from ") {
        return Vec::new();
    }
    let code: Vec<_> =
        statement.lines().map(|line| line.split('#').next().unwrap_or(line)).collect();
    let code = code.join(" ").replace(['(', ')', '\\'], " ");
    let names = |list: &str| {
        let items = list.split(';').next().unwrap_or(list).split(',');
        items
            .filter_map(|item| item.split_whitespace().next().map(str::to_owned))
            .collect::<Vec<_>>()
    };
    if let Some(list) = code.strip_prefix("import ") {
        return names(list);
    }
    let Some((origin, list)) = code["from ".len()..].split_once(" import") else {
        return Vec::new();
    };
    let relative = origin.trim().trim_start_matches('.');
    let levels = origin.trim().len() - relative.len();
    let mut parts: Vec<_> = if levels > 0 { package.split('.').collect() } else { Vec::new() };
    parts.truncate(parts.len().saturating_sub(levels.saturating_sub(1)));
    parts.extend((!relative.is_empty()).then_some(relative));
    let origin = parts.join(".");
    let members = names(list).into_iter().filter(|name| name != "*");
    members.map(|name| format!("{origin}.{name}")).chain([origin.clone()]).collect()
}

/// Each statement with its indentation. One that spans lines is kept whole.
fn logical_lines(text: &str) -> Vec<(usize, &str)> {
    let bytes = text.as_bytes();
    let (mut lines, mut start, mut position, mut depth) = (Vec::new(), 0, 0, 0usize);
    while position <= bytes.len() {
        let rest = &bytes[position..];
        position += match rest {
            [b'#', ..] => memchr::memchr(b'\n', rest).unwrap_or(rest.len()),
            [b'"' | b'\'', ..] => string_len(rest),
            [b'\\', b'\r', b'\n', ..] => 3,
            [b'\\', b'\n', ..] => 2,
            [b'(' | b'[' | b'{', ..] => {
                depth += 1;
                1
            }
            [b')' | b']' | b'}', ..] => {
                depth = depth.saturating_sub(1);
                1
            }
            [] | [b'\n', ..] if depth == 0 => {
                let line = &text[start..position];
                let code = line.trim_start();
                if !code.is_empty() && !code.starts_with('#') {
                    lines.push((line.len() - code.len(), code));
                }
                start = position + 1;
                1
            }
            _ => 1,
        };
    }
    lines
}

/// The length of the string literal with which `text` starts.
fn string_len(text: &[u8]) -> usize {
    let quote = if text.starts_with(&[text[0]; 3]) { &text[..3] } else { &text[..1] };
    let mut position = quote.len();
    while let Some(step) =
        text.get(position..).and_then(|rest| memchr::memchr3(text[0], b'\\', b'\n', rest))
    {
        position += step;
        match text[position] {
            b'\\' => position += 2,
            b'\n' if quote.len() == 1 => return position,
            _ if text[position..].starts_with(quote) => return position + quote.len(),
            _ => position += 1,
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn imports(text: &str) -> Vec<String> {
        unconditional_imports(text, "p.q")
    }

    #[test]
    fn names_are_made_absolute() {
        assert_eq!(imports("import a.b as c, d  # e"), ["a.b", "d"]);
        assert_eq!(
            imports("from . import (\n  _x,  # (\n  y as z,\n)\n"),
            ["p.q._x", "p.q.y", "p.q"]
        );
        assert_eq!(imports("from ..r import *\r\n"), ["p.r"]);
    }

    #[test]
    fn what_may_not_run_is_left_out() {
        let text = "'''\nimport a\n'''\nif x:\n    import b\ndef f():\n    import c\ntry:\n    import d\nexcept ImportError:\n    pass\n";
        assert!(imports(text).is_empty());
    }

    #[test]
    fn a_handler_that_raises_guards_nothing() {
        assert_eq!(
            imports("try:\n    import a\nexcept ImportError as e:\n    raise X() from e\n"),
            ["a"]
        );
    }
}
