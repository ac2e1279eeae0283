//! The syntax tree of a shell script, reduced to the parts that decide which programs it runs.

use std::path::Path;
use std::rc::Rc;

use crate::source::Source;

/// The size limit in bytes. Real entry scripts have a few kilobytes.
const MAX_SCRIPT_LEN: u64 = 256 << 10;

#[derive(Debug)]
pub enum Statement {
    Command {
        assignments: Vec<Assignment>,
        words: Vec<Word>,
    },
    /// `export`, `local` or a similar command. `words` holds its options and bare names.
    Declaration {
        keyword: String,
        assignments: Vec<Assignment>,
        words: Vec<Word>,
    },
    Sequence(Vec<Statement>),
    And(Box<Statement>, Box<Statement>),
    Or(Box<Statement>, Box<Statement>),
    Not(Box<Statement>),
    Pipeline(Vec<Statement>),
    Background(Box<Statement>),
    Subshell(Box<Statement>),
    If {
        condition: Box<Statement>,
        then: Box<Statement>,
        otherwise: Box<Statement>,
    },
    Case {
        subject: Word,
        arms: Vec<Arm>,
    },
    For {
        name: String,
        values: Vec<Word>,
        body: Box<Statement>,
    },
    While {
        condition: Box<Statement>,
        body: Box<Statement>,
    },
    Function {
        name: String,
        body: Rc<Statement>,
    },
    /// A statement whose output goes to these files.
    Redirected {
        body: Box<Statement>,
        files: Vec<Word>,
    },
    /// Arithmetic or a test that is not evaluated. It runs nothing, and may set these variables.
    Unevaluated(Vec<String>),
    /// Code that could not be parsed, starting on this line.
    Unparsed(usize),
}

#[derive(Debug)]
pub struct Arm {
    pub patterns: Vec<Word>,
    pub body: Statement,
}

#[derive(Debug)]
pub struct Assignment {
    pub name: String,
    pub value: Word,
}

pub type Word = Vec<Piece>;

#[derive(Debug)]
pub struct Piece {
    pub kind: PieceKind,
    pub is_quoted: bool,
}

#[derive(Debug)]
pub enum PieceKind {
    Text(String),
    /// `$NAME`, or an expansion with an operator and operand, such as `${NAME:-default}`.
    Parameter {
        name: String,
        operation: Option<(String, Word)>,
    },
    /// A command substitution, `$(...)`.
    Output(Statement),
    Unknown,
}

impl Statement {
    /// Returns the name and first argument of a simple command, if they are literal text.
    pub fn literal_command(&self) -> Option<(&str, Option<&str>)> {
        fn literal(word: &Word) -> Option<&str> {
            match &word[..] {
                [Piece { kind: PieceKind::Text(text), .. }] => Some(text),
                _ => None,
            }
        }
        let Self::Command { words, .. } = self else { return None };
        Some((literal(words.first()?)?, words.get(1).and_then(literal)))
    }
}

/// Returns a script's text, or the reason why it was not read.
pub fn read_script(source: &Source, path: &Path) -> Result<String, String> {
    let file = source.open(path).map_err(|error| error.to_string())?;
    if file.len() > MAX_SCRIPT_LEN {
        return Err(format!("the script exceeds the size limit of {} KiB", MAX_SCRIPT_LEN >> 10));
    }
    let bytes = file.read_all().map_err(|error| error.to_string())?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
