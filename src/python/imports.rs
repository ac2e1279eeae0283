//! Which of its own modules a package imports no matter what. This is a scan of lines, not a
//! parser: it follows statements at the top level of a file, and errs towards "not always".

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::source::Source;

/// Stops the scan of a package that imports half the world.
const MODULE_LIMIT: usize = 2000;

/// What importing one module always brings in.
#[derive(Debug, Default)]
pub struct Closure {
    /// Those of other packages are listed, and not followed.
    modules: BTreeSet<String>,
    texts: Vec<String>,
}

impl Closure {
    /// `package_folder` is the folder of the top-level package that `module` is in.
    pub fn of(source: &Source, package_folder: &Path, module: &str) -> Self {
        let top_level = module.split('.').next().unwrap_or(module);
        let mut closure = Self::default();
        let mut pending = vec![module.to_owned()];
        while let Some(module) = pending.pop() {
            if closure.texts.len() >= MODULE_LIMIT || !closure.modules.insert(module.clone()) {
                continue;
            }
            let mut parts = module.split('.');
            if parts.next() != Some(top_level) {
                continue;
            }
            let path = package_folder.join(parts.collect::<PathBuf>());
            let parent = module.rsplit_once('.').map(|(parent, _)| parent);
            let (text, package) = match source.read_text(path.join("__init__.py")) {
                Ok(text) => (text, Some(module.as_str())),
                Err(_) => (source.read_text(path.with_extension("py")).unwrap_or_default(), parent),
            };
            pending.extend(parent.map(str::to_owned));
            pending.extend(unconditional_imports(&text, package.unwrap_or_default()));
            closure.texts.extend((!text.is_empty()).then_some(text));
        }
        closure
    }

    pub fn imports(&self, module: &str) -> bool {
        self.modules.contains(module)
    }

    /// Whether these modules hold this text anywhere, as they would to open a library by name.
    pub fn mentions(&self, text: &str) -> bool {
        self.texts.iter().any(|source| source.contains(text))
    }

    /// Whether a statement that always runs, and is not a docstring, holds this word.
    pub fn always_names(&self, word: &str) -> bool {
        let lines = self
            .texts
            .iter()
            .filter(|text| text.contains(word))
            .flat_map(|text| logical_lines(text));
        let code = lines.filter(|(indent, line)| *indent == 0 && !line.starts_with(['"', '\'']));
        code.flat_map(|(_, line)| line.split(|c: char| !c.is_alphanumeric() && c != '_'))
            .any(|it| it == word)
    }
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
