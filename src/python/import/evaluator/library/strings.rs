//! The methods of strings, and the ways to format one.

use itertools::Itertools;
use regex::regex;

use crate::python::import::code::{Name, SequenceKind};
use crate::python::import::evaluator::calls::Arguments;
use crate::python::import::evaluator::state::Evaluator;
use crate::python::import::evaluator::value::Value;

/// Longer strings are unknown.
const MAX_LEN: usize = 4096;

impl Evaluator<'_> {
    /// Joins values as an f-string does. If one is unknown, only the text before it is kept.
    pub fn concatenate<'v>(&mut self, parts: impl IntoIterator<Item = &'v Value>) -> Value {
        let mut text = String::new();
        for part in parts {
            self.steps += 1 + text.len() / 64;
            match (part, to_text(part)) {
                (_, Some(part)) if text.len() + part.len() <= MAX_LEN => text += &part,
                (Value::Prefixed(start), _) if text.len() <= MAX_LEN => {
                    return Value::Prefixed((text + start).into());
                }
                _ if text.is_empty() => return Value::Unknown,
                _ => return Value::Prefixed(text.into()),
            }
        }
        Value::text(text)
    }

    /// Evaluates `template % values`, if every placeholder is `%s` or `%d`.
    pub fn format_with_percent(&mut self, template: &str, values: &Value) -> Option<Value> {
        let values = match values {
            Value::Sequence(id) if self.heap[*id].kind == SequenceKind::Tuple => {
                self.exact_values(values)?
            }
            value => vec![value.clone()],
        };
        let texts = regex!("%[sd]").split(template).collect_vec();
        let is_plain = texts.len() == values.len() + 1 && !texts.iter().any(|it| it.contains('%'));
        let parts = texts.into_iter().map(Value::text).interleave(values).collect_vec();
        is_plain.then(|| self.concatenate(&parts))
    }

    /// Evaluates `template.format(...)`, if no placeholder has an option.
    fn format_with_braces(&mut self, template: &str, arguments: &Arguments) -> Option<Value> {
        let (placeholder, mut positions) = (regex!(r"\{[[:word:]]*\}"), 0..);
        let values = placeholder.find_iter(template).map(|found| {
            let key = found.as_str().trim_matches(['{', '}']);
            let position = if key.is_empty() { positions.next() } else { key.parse().ok() };
            arguments.get(position.unwrap_or(usize::MAX), key).cloned().unwrap_or_default()
        });
        let texts = placeholder.split(template).collect_vec();
        let is_plain = !texts.iter().any(|text| text.contains(['{', '}']));
        let parts = texts.into_iter().map(Value::text).interleave(values).collect_vec();
        is_plain.then(|| self.concatenate(&parts))
    }

    pub(super) fn call_string_method(
        &mut self,
        text: &Name,
        name: &str,
        arguments: &Arguments,
    ) -> Option<Value> {
        self.steps += text.len() / 64;
        Some(match (name, &arguments.positional[..]) {
            ("format", _) => self.format_with_braces(text, arguments)?,
            ("split" | "rsplit", _) => self
                .heap
                .list(split(text, name == "rsplit", arguments)?.into_iter().map(Value::text)),
            ("join", [parts]) => {
                let parts = self.exact_values(parts)?;
                let parts = Itertools::intersperse(parts.into_iter(), Value::Str(text.clone()))
                    .collect_vec();
                self.concatenate(&parts)
            }
            ("startswith" | "endswith", [wanted]) => {
                let wanted = self.exact_values(wanted).unwrap_or_else(|| vec![wanted.clone()]);
                let wanted: Vec<_> = wanted.iter().map(Value::as_str).collect::<Option<_>>()?;
                let has = |it: &&Name| {
                    if name == "startswith" {
                        text.starts_with(&***it)
                    } else {
                        text.ends_with(&***it)
                    }
                };
                Value::Bool(wanted.iter().any(has))
            }
            ("partition", [Value::Str(mark)]) => {
                let parts =
                    text.split_once(&**mark).map_or([&**text, "", ""], |(a, b)| [a, &**mark, b]);
                self.heap.tuple(parts.map(Value::text))
            }
            ("rpartition", [Value::Str(mark)]) => {
                let parts =
                    text.rsplit_once(&**mark).map_or(["", "", &**text], |(a, b)| [a, &**mark, b]);
                self.heap.tuple(parts.map(Value::text))
            }
            ("isdigit" | "isnumeric", []) if text.is_ascii() => {
                Value::Bool(!text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()))
            }
            (_, arguments) => {
                Value::text(transform(text, name, arguments).filter(|it| it.len() <= MAX_LEN)?)
            }
        })
    }
}

/// Does what `str` does.
pub fn to_text(value: &Value) -> Option<Name> {
    Some(match value {
        Value::Str(text) | Value::Path(text) | Value::Version(text) => text.clone(),
        Value::Int(number) => number.to_string().into(),
        Value::None => "None".into(),
        Value::Bool(value) => if *value { "True" } else { "False" }.into(),
        _ => return None,
    })
}

/// Evaluates the methods that give another string.
fn transform(text: &str, method: &str, arguments: &[Value]) -> Option<String> {
    let is_stripped = |c: char| match arguments {
        [Value::Str(characters)] => characters.contains(c),
        _ => c.is_whitespace(),
    };
    Some(match (method, arguments) {
        ("lower", []) => text.to_lowercase(),
        ("upper", []) => text.to_uppercase(),
        ("strip", [] | [Value::Str(_)]) => text.trim_matches(is_stripped).into(),
        ("lstrip", [] | [Value::Str(_)]) => text.trim_start_matches(is_stripped).into(),
        ("rstrip", [] | [Value::Str(_)]) => text.trim_end_matches(is_stripped).into(),
        ("removeprefix", [Value::Str(start)]) => text.strip_prefix(&**start).unwrap_or(text).into(),
        ("removesuffix", [Value::Str(end)]) => text.strip_suffix(&**end).unwrap_or(text).into(),
        ("replace", [Value::Str(old), Value::Str(new)]) if new.len() <= 64 => {
            text.replace(&**old, new)
        }
        _ => return None,
    })
}

fn split<'t>(text: &'t str, from_end: bool, arguments: &Arguments) -> Option<Vec<&'t str>> {
    let max_parts = match arguments.get(1, "maxsplit") {
        Some(limit) => usize::try_from(limit.as_int()?).map_or(usize::MAX, |limit| limit + 1),
        None => usize::MAX,
    };
    Some(match arguments.get(0, "sep") {
        None if max_parts == usize::MAX => text.split_whitespace().collect(),
        Some(Value::Str(separator)) if separator.is_empty() => return None,
        Some(Value::Str(separator)) if from_end => {
            text.rsplitn(max_parts, &**separator).collect_vec().into_iter().rev().collect()
        }
        Some(Value::Str(separator)) => text.splitn(max_parts, &**separator).collect(),
        _ => return None,
    })
}
