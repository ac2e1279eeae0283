//! The statements of a Python file that always run. This is a scan of lines, not a parser: it
//! follows the top level of a file, and errs towards "not always".

use itertools::Itertools;

/// A statement, after its indentation.
type Line<'a> = (usize, &'a str);

/// A failure to load a library, as Python code meets it.
struct Raised {
    /// The classes that catch it.
    caught_as: &'static [&'static str],
    /// Whether the rest of a `try` counts, though a handler for another error may cut it short.
    trusts_whole_try: bool,
}

const IMPORT: Raised = Raised { caught_as: &["ImportError", "Exception"], trusts_whole_try: false };
/// Its callers allow for packages that are absent, which they also require.
const PATHFINDER: Raised =
    Raised { caught_as: &["RuntimeError", "DynamicLib", "Exception"], trusts_whole_try: true };

/// Whether a statement that always runs, and is not a docstring, holds this word.
pub fn always_names(source: &[u8], word: &str) -> bool {
    let text = String::from_utf8_lossy(source);
    let code = logical_lines(&text)
        .into_iter()
        .filter(|(indent, line)| *indent == 0 && !line.starts_with(['"', '\'']));
    code.flat_map(|(_, line)| line.split(|c: char| !c.is_alphanumeric() && c != '_'))
        .any(|name| name == word)
}

/// Most of a file is definitions that come after all its imports, and need not be scanned.
fn up_to_last_import(text: &[u8]) -> &[u8] {
    let starts_with = |at: &usize, words: &[&str]| {
        words.iter().any(|word| text[at + 1..].starts_with(word.as_bytes()))
    };
    let last = memchr::memrchr_iter(b'\n', text)
        .find(|at| starts_with(at, &["import ", "from ", "try:", "else:", "with "]))
        .unwrap_or(0);
    let mut later_lines = memchr::memchr_iter(b'\n', &text[last..]).map(|at| last + at);
    &text[..later_lines.find(|at| starts_with(at, &["def ", "class "])).unwrap_or(text.len())]
}

/// A relative name keeps its dots. `from a import b` gives `a` and `a.b`, since `b` may be a module.
pub fn unconditional_imports(source: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(up_to_last_import(source));
    sure_statements(&logical_lines(&text), &IMPORT).into_iter().flat_map(imported_by).collect()
}

/// What `cuda.pathfinder` is surely asked for, such as `nvrtc`, at import or in `load_library`. By
/// RAPIDS' convention, the packages above a wheel of libraries call that function when imported.
pub fn pathfinder_loads(source: &[u8]) -> Vec<String> {
    const CALL: &str = "load_nvidia_dynamic_lib(";
    if memchr::memmem::find(source, CALL.as_bytes()).is_none() {
        return Vec::new();
    }
    let text = String::from_utf8_lossy(source);
    let lines = logical_lines(&text);
    let loader = blocks(&lines).find(|block| block[0].1.starts_with("def load_library("));
    let statements = [&lines[..], loader.map_or(&[], |block| &block[1..])]
        .into_iter()
        .flat_map(|body| sure_statements(body, &PATHFINDER));
    statements.filter_map(|statement| first_argument(statement, CALL)).collect()
}

/// The simple statements of a body that run, and whose failure to load a library is not swallowed.
fn sure_statements<'a>(body: &[Line<'a>], raised: &Raised) -> Vec<&'a str> {
    let (mut sure, mut blocks) = (Vec::new(), blocks(body).peekable());
    // Python itself allows no deeper blocks, and the recursion must end.
    while let Some(block) = blocks.next().filter(|block| block[0].0 < 100) {
        let is_clause =
            |next: &&[Line]| ["except", "else", "elif", "finally"].contains(&keyword(next));
        let clauses = blocks.peeking_take_while(is_clause).collect_vec();
        let (head, inside) =
            (block[0].1, |clause: &[Line<'a>]| sure_statements(&clause[1..], raised));
        match keyword(block) {
            "try" => {
                let (handlers, rest): (Vec<&[Line]>, Vec<_>) =
                    clauses.iter().partition(|clause| keyword(clause) == "except");
                let lenient =
                    handlers.into_iter().filter(|handler| !ends_the_import(handler)).collect_vec();
                if lenient.is_empty() {
                    sure.extend([block].into_iter().chain(rest).flat_map(inside));
                } else if !lenient.iter().any(|handler| catches(handler, raised)) {
                    sure.extend(inside(block).into_iter().take(if raised.trusts_whole_try {
                        usize::MAX
                    } else {
                        1
                    }));
                }
            }
            // Any other manager may swallow the error.
            "with" if ["warnings", "lock", "dlopen"].iter().any(|word| head.contains(word)) => {
                sure.extend(inside(block))
            }
            "if" if is_never_true(head) => sure.extend(
                clauses
                    .into_iter()
                    .take(1)
                    .filter(|clause| keyword(clause) == "else")
                    .flat_map(inside),
            ),
            "if" | "with" | "for" | "while" | "def" | "class" => {}
            _ => sure.push(head),
        }
    }
    sure
}

/// Each line of a body, with the lines that are indented under it.
fn blocks<'l, 'a>(body: &'l [Line<'a>]) -> impl Iterator<Item = &'l [Line<'a>]> {
    body.chunk_by(|_, next| next.0 > body[0].0)
}

fn keyword<'a>(block: &[Line<'a>]) -> &'a str {
    block[0].1.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default()
}

/// Such a handler only rewords the failure.
fn ends_the_import(handler: &[Line]) -> bool {
    blocks(&handler[1..])
        .any(|block| keyword(block) == "raise" || block[0].1.starts_with("sys.exit("))
}

fn catches(handler: &[Line], raised: &Raised) -> bool {
    let caught = handler[0].1.split(':').next().unwrap_or_default();
    caught.trim() == "except" || raised.caught_as.iter().any(|class| caught.contains(class))
}

/// An `if` for a type checker, for another system, or for the package's own build, as NumPy's is.
fn is_never_true(head: &str) -> bool {
    let condition = head["if".len()..].split(':').next().unwrap_or_default().trim();
    match condition.split_once(" == ") {
        Some((_, system)) => ["win32", "darwin", "nt", "Windows", "Darwin"]
            .contains(&system.trim_matches(['"', '\''])),
        None => {
            !condition.contains(' ')
                && ["TYPE_CHECKING", "_SETUP__"].iter().any(|end| condition.ends_with(end))
        }
    }
}

/// What a file may import, each with whether that waits for a call or for `python -m`. Left out is
/// what only a type checker or another system reads.
pub fn possible_imports(source: &[u8]) -> Vec<(String, bool)> {
    let text = String::from_utf8_lossy(source);
    let (mut imports, mut late_from, mut never_from) = (Vec::new(), None, None);
    for (indent, line) in logical_lines(&text) {
        late_from = late_from.filter(|&from| indent > from);
        never_from = never_from.filter(|&from| indent > from);
        if ["def ", "async def ", "if __name__"].iter().any(|start| line.starts_with(start)) {
            late_from = late_from.or(Some(indent));
        } else if line.starts_with("if ") && is_never_true(line) {
            never_from = never_from.or(Some(indent));
        } else if never_from.is_none() && line.contains("import") {
            let after_colon = line.split_once(':').map(|(_, rest)| rest.trim_start());
            let stated = [line].into_iter().chain(after_colon).flat_map(imported_by);
            let called = ["import_module(", "__import__("].map(|call| first_argument(line, call));
            imports.extend(
                stated.chain(called.into_iter().flatten()).map(|name| (name, late_from.is_some())),
            );
        }
    }
    imports
}

/// For a call whose first argument is a plain string.
fn first_argument(statement: &str, call: &str) -> Option<String> {
    let argument = statement.split_once(call)?.1.trim_start().strip_prefix(['"', '\''])?;
    argument.split(['"', '\'']).next().map(str::to_owned)
}

fn imported_by(line: &str) -> Vec<String> {
    if !line.starts_with("import ") && !line.starts_with("from ") {
        return Vec::new();
    }
    let code = line.lines().map(|part| part.split('#').next().unwrap_or(part)).join(" ");
    let code = code.replace(['(', ')', '\\'], " ").replace(".import ", ". import ");
    let of_statement = |statement: &str| {
        let names = |list: &str| {
            list.split(',')
                .filter_map(|item| item.split_whitespace().next().map(str::to_owned))
                .collect_vec()
        };
        let Some(rest) = statement.strip_prefix("from ") else {
            return statement.strip_prefix("import ").map(names);
        };
        let (origin, list) = rest.split_once(" import")?;
        let origin = origin.trim();
        let dot = if origin.ends_with('.') { "" } else { "." };
        let members = names(list).into_iter().filter(|name| name != "*");
        Some(
            members.map(|name| format!("{origin}{dot}{name}")).chain([origin.to_owned()]).collect(),
        )
    };
    code.split(';').map(str::trim_start).filter_map(of_statement).flatten().collect()
}

/// Each statement with its indentation. One that spans lines is kept whole.
fn logical_lines(text: &str) -> Vec<Line<'_>> {
    let text = text.trim_start_matches('\u{feff}');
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
        unconditional_imports(text.as_bytes())
    }

    #[test]
    fn each_form_of_import_is_read() {
        assert_eq!(imports("import a.b as c, d  # e"), ["a.b", "d"]);
        assert_eq!(imports("from . import (\n  _x,  # (\n  y as z,\n)\n"), ["._x", ".y", "."]);
        assert_eq!(imports("from ..r import *\r\n"), ["..r"]);
    }

    #[test]
    fn what_may_not_run_is_left_out() {
        let text = "'''\nimport a\n'''\nif x:\n    import b\ndef f():\n    import c\ntry:\n    import d\nexcept ImportError:\n    pass\n";
        assert!(imports(text).is_empty());
    }

    #[test]
    fn an_import_counts_only_if_it_surely_runs_and_its_failure_gets_out() {
        let rows = [
            ("if __NUMPY_SETUP__:\n  warn()\nelse:\n  with lock:\n    import c", true),
            ("if sys.platform == 'win32':\n  import w\nelse:\n  import c", true),
            ("if find_spec('torch') is None:\n  pass\nelse:\n  import c", false),
            ("with try_import():\n  import c", false),
            ("try:\n  import c\nexcept OSError:\n  pass", true),
            ("try:\n  import c\nexcept ModuleNotFoundError:\n  pass", true),
            ("try:\n  import c\nexcept ImportError:\n  sys.exit(1)", true),
            ("try:\n  import t\n  import c\nexcept ModuleNotFoundError:\n  pass", false),
            ("try:\n  check()\nexcept NotAvailable:\n  pass\nelse:\n  import c", false),
            ("import os; import c", true),
        ];
        for (code, counts) in rows {
            assert_eq!(imports(code).contains(&"c".to_owned()), counts, "{code}");
        }
        assert_eq!(imports("from .import c"), [".c", "."]);
    }

    #[test]
    fn pathfinder_counts_at_import_and_in_load_library() {
        let code = "def load_library():\n  f.load_nvidia_dynamic_lib('a')\n  if x:\n    load_nvidia_dynamic_lib('b')\ndef g():\n  load_nvidia_dynamic_lib('c')\nd = load_nvidia_dynamic_lib(\"d\")";
        assert_eq!(pathfinder_loads(code.as_bytes()), ["d", "a"]);
    }

    #[test]
    fn a_byte_order_mark_hides_no_import() {
        assert_eq!(imports("\u{feff}import a"), ["a"]);
    }

    #[test]
    fn what_may_run_is_told_from_what_waits_for_a_call() {
        let text = "if x:\n  import a\nif TYPE_CHECKING:\n  import b\nelse:\n  import c\ndef f():\n  if y:\n    import d\n  import_module('e')\nimport g";
        let expected = [("a", false), ("c", false), ("d", true), ("e", true), ("g", false)];
        assert_eq!(
            possible_imports(text.as_bytes()),
            expected.map(|(name, is_late)| (name.to_owned(), is_late))
        );
    }

    #[test]
    fn a_handler_that_raises_guards_nothing() {
        assert_eq!(
            imports("try:\n    import a\nexcept ImportError as e:\n    raise X() from e\n"),
            ["a"]
        );
    }
}
