//! A shell script, reduced to what decides which programs it runs.

use std::path::Path;
use std::rc::Rc;

use crate::source::Source;

/// Real entry scripts have a few kilobytes.
const SCRIPT_LIMIT: u64 = 256 << 10;

#[derive(Debug)]
pub enum Statement {
    Command {
        assignments: Vec<Assignment>,
        words: Vec<Word>,
    },
    /// `export`, `local` and their like, with the options and bare names among their arguments.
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
    /// What starts on this line was not understood.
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
    /// `$NAME`, or one with an operator and its operand, such as `${NAME:-default}`.
    Parameter {
        name: String,
        operation: Option<(String, Word)>,
    },
    /// `$(...)`.
    Output(Statement),
    Unknown,
}

impl Statement {
    /// The name of a simple command and its first argument, as far as they are plain text.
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

/// A script's text, or why it is not read.
pub fn read_script(source: &Source, path: &Path) -> Result<String, String> {
    let file = source.open(path).map_err(|error| error.to_string())?;
    if file.len() > SCRIPT_LIMIT {
        return Err(format!("it is larger than a script's limit of {} KiB", SCRIPT_LIMIT >> 10));
    }
    let bytes = file.read_all().map_err(|error| error.to_string())?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
