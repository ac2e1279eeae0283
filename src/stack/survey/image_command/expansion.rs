//! Expands shell words into arguments: parameters, command substitutions, splitting and globs.

use glob::Pattern;

use super::shell::{Position, Status};
use super::simulator::Simulator;
use super::state::{Shell, Value};
use super::syntax::{Piece, PieceKind, Word};
use crate::source::paths;

const WILDCARDS: [char; 3] = ['*', '?', '['];
/// Limits the number of arguments, since a script can double them on each line.
const MAX_FIELDS: usize = 1024;
/// Limits `${NAME#pattern}` and `${NAME%pattern}`, which try the pattern at each position.
const MAX_TRIMMED_LEN: usize = 512;

/// The arguments that have been produced so far.
#[derive(Default)]
struct Fields {
    done: Vec<Value>,
    current: Option<Value>,
    /// Whether the current argument has an unquoted wildcard.
    is_pattern: bool,
}

impl Simulator<'_> {
    /// Expands words as a command's arguments, with field splitting and globbing outside quotes.
    pub fn expand(&mut self, words: &[Word], shell: &mut Shell) -> Vec<Value> {
        let mut fields = Fields::default();
        for word in words {
            word.iter().for_each(|piece| self.add_piece(piece, &mut fields, shell));
            self.end_field(&mut fields);
            if fields.done.len() > MAX_FIELDS {
                fields.done.splice(MAX_FIELDS.., [Value::default()]);
                break;
            }
        }
        fields.done
    }

    /// Expands a word as the value of an assignment, which is never split.
    pub fn expand_to_one(&mut self, word: &Word, shell: &mut Shell) -> Value {
        let mut value = Value::known("");
        word.iter().for_each(|piece| value.push(&self.evaluate(&piece.kind, shell)));
        value
    }

    /// Returns whether a `case` pattern matches `subject`.
    pub fn matches(&mut self, pattern: &Word, subject: &Value, shell: &mut Shell) -> Status {
        let pattern = self.pattern(pattern, shell)?;
        Some(pattern.as_str() == "*" || pattern.matches(subject.get()?))
    }

    fn add_piece(&mut self, piece: &Piece, fields: &mut Fields, shell: &mut Shell) {
        let Piece { kind, is_quoted } = piece;
        let is_all_args =
            matches!(kind, PieceKind::Parameter { name, operation: None } if name == "@");
        if is_all_args && *is_quoted {
            for (index, argument) in shell.args.iter().enumerate() {
                if index > 0 {
                    self.end_field(fields);
                }
                fields.push(argument);
            }
            return;
        }
        let value = self.evaluate(kind, shell);
        let is_split = !is_quoted && value.is_known && !matches!(kind, PieceKind::Text(_));
        if !is_split {
            fields.is_pattern |= !is_quoted && value.text.contains(WILDCARDS);
            return fields.push(&value);
        }
        let separators = shell.process.variables.get("IFS").and_then(|ifs| ifs.value.as_ref());
        let separators = separators.and_then(Value::get).unwrap_or(" \t\n");
        for (index, part) in value.text.split(|c| separators.contains(c)).enumerate() {
            if index > 0 {
                self.end_field(fields);
            }
            if !part.is_empty() {
                fields.is_pattern |= part.contains(WILDCARDS);
                fields.push(&Value::known(part));
            }
        }
    }

    /// Ends the current argument. A glob with no match is unknown, as it may match mounted files.
    fn end_field(&mut self, fields: &mut Fields) {
        const GLOB_COST: usize = 1_000;
        let Some(field) = fields.current.take() else { return };
        if !std::mem::take(&mut fields.is_pattern) {
            return fields.done.push(field);
        }
        let pattern = field.get().filter(|text| text.starts_with('/') && !text.contains("**"));
        let files = self.with_budget(GLOB_COST, |sim| {
            pattern.map(|pattern| sim.system.source.glob("/", pattern)).unwrap_or_default()
        });
        let visible = files.iter().filter(|file| !paths::file_name(file).starts_with('.'));
        let before = fields.done.len();
        fields.done.extend(visible.map(|file| Value::from_path(Some(file))));
        if fields.done.len() == before {
            fields.done.push(Value { is_known: false, ..field });
        }
    }

    fn evaluate(&mut self, kind: &PieceKind, shell: &mut Shell) -> Value {
        let value = match kind {
            PieceKind::Text(text) => return Value::known(text),
            PieceKind::Unknown => return Value::default(),
            PieceKind::Parameter { name, operation: None } => parameter(name, shell),
            PieceKind::Parameter { name, operation: Some((operator, operand)) } => self
                .with_budget(1, |sim| sim.apply_operator(name, operator, operand, shell))
                .unwrap_or_default(),
            PieceKind::Output(statement) => {
                let (_, mut output) = self.run_in_subshell(statement, shell, Position::Tested);
                output.text.truncate(output.text.trim_end_matches('\n').len());
                if output.is_known { output } else { Value::default() }
            }
        };
        self.with_budget(value.text.len() / 8, |_| value)
    }

    /// Expands `${NAME:-operand}` and similar forms. Returns `None` if the result is unknown.
    fn apply_operator(
        &mut self,
        name: &str,
        operator: &str,
        operand: &Word,
        shell: &mut Shell,
    ) -> Option<Value> {
        let value = parameter(name, shell);
        let variable = shell.process.variables.get(name);
        let position = name.parse::<usize>().ok();
        let is_unset = match position {
            Some(position) => position > shell.args.len(),
            None => variable.is_some_and(|variable| variable.value.is_none()),
        };
        let is_missing = is_unset || operator.starts_with(':') && value.text.is_empty();
        // If nothing in the image sets the variable, assume that the default applies.
        let takes_default = !value.is_known
            && position.is_none()
            && variable.is_none()
            && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        match operator.trim_start_matches(':') {
            "-" | "=" if takes_default || value.is_known && is_missing => {
                let mut default = self.expand_to_one(operand, shell);
                default.is_known &= !takes_default || !default.text.is_empty();
                if operator.ends_with('=') {
                    shell.assign(name, default.clone());
                }
                Some(default)
            }
            "-" | "=" | "?" => Some(value),
            "+" if value.is_known && is_missing => Some(Value::known("")),
            "+" => {
                let mut other = self.expand_to_one(operand, shell);
                other.is_known &= value.is_known;
                Some(other)
            }
            "#" | "##" | "%" | "%%" => {
                trim(value.get()?, operator, &self.pattern(operand, shell)?).map(Value::known)
            }
            _ => None,
        }
    }

    fn pattern(&mut self, word: &Word, shell: &mut Shell) -> Option<Pattern> {
        let mut pattern = String::new();
        for Piece { kind, is_quoted } in word {
            let value = self.evaluate(kind, shell);
            let text = value.get()?;
            pattern += &if *is_quoted { Pattern::escape(text) } else { text.to_owned() };
        }
        // The matcher has no character classes, and takes exponential time for many stars.
        let is_simple =
            !pattern.contains("[:") && !pattern.contains("[^") && pattern.matches('*').count() <= 3;
        Pattern::new(&pattern).ok().filter(|_| is_simple)
    }
}

impl Fields {
    fn push(&mut self, value: &Value) {
        self.current.get_or_insert_with(|| Value::known("")).push(value);
    }
}

fn parameter(name: &str, shell: &Shell) -> Value {
    let Shell { args, process, .. } = shell;
    let are_known = |count: usize| args.iter().take(count).all(|arg| arg.is_known);
    match (name, name.parse::<usize>()) {
        (_, Ok(0)) => shell.name.clone(),
        (_, Ok(position)) if are_known(position) => {
            args.get(position - 1).cloned().unwrap_or(Value::known(""))
        }
        ("#", _) if are_known(usize::MAX) => Value::known(args.len().to_string()),
        ("@" | "*", _) => Value::joined(args),
        ("OSTYPE", _) => Value::known(if shell.is_dash { "" } else { "linux-gnu" }),
        ("PWD", _) => Value::from_path(process.working_dir.as_deref()),
        ("BASH_SOURCE", _) => Value::from_path(process.script.as_deref()),
        _ => process.value(name),
    }
}

/// Removes the shortest or, with a doubled operator, the longest prefix or suffix that matches.
fn trim<'a>(text: &'a str, operator: &str, pattern: &Pattern) -> Option<&'a str> {
    if text.len() > MAX_TRIMMED_LEN {
        return None;
    }
    let splits = (0..=text.len()).filter_map(|at| text.split_at_checked(at));
    let rests = splits.filter_map(|(prefix, suffix)| match operator.starts_with('#') {
        true => pattern.matches(prefix).then_some(suffix),
        false => pattern.matches(suffix).then_some(prefix),
    });
    let rest = match operator.len() {
        1 => rests.max_by_key(|rest| rest.len()),
        _ => rests.min_by_key(|rest| rest.len()),
    };
    Some(rest.unwrap_or(text))
}
