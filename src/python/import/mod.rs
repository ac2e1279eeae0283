//! The model of Python's import: what `import MODULE` would do, without running it.
//!
//! It is to CPython what `native::loader` is to `ld.so`. [`ModuleCode::parse`] turns one file into a
//! small syntax tree, and [`evaluate`] runs those trees from the entry points. Whatever the evaluator
//! cannot work out is an unknown value, and it reports a failure only if that surely happens.

mod code;
#[cfg(test)]
mod differential;
mod evaluator;
mod lower;
mod outcome;
mod runtime;

pub use self::code::ModuleCode;
pub use self::evaluator::{evaluate, on_large_stack};
pub use self::outcome::{Cause, Entry, Evaluation, Failure, Frame, Outcome, VersionOwner};
pub use self::runtime::{FileKind, Interpreter, Runtime};
