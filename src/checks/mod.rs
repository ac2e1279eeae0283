//! The judging: facts in, typed problems out.
//!
//! A check is given plain data, and clippy forbids it every type and function that reads a file.
//! It chooses no severity, fix or word: [`severity`], `plan` and `report` do.
//!
//! [`machine`] is the exception to that last rule. A machine has no packages to waive or to plan
//! for, so each of its diagnoses keeps its words and its fix beside its evidence.

#[macro_use]
mod registry;

pub mod binaries;
pub mod environment;
mod fault;
mod finding;
mod findings;
mod fix;
pub mod image;
pub mod machine;
pub mod missing_library;
pub mod old_severity;
mod omission;
mod problem;
pub mod process;
pub mod search_path;
mod severity;
mod skipped;
pub(crate) use self::finding::to_json;
pub use self::finding::{Cause, Detail, Finding};
pub use self::findings::{CheckOutput, Findings};
pub use self::fix::{Fix, Step, Word};
pub use self::severity::{Severity, Weight};
pub use self::skipped::{Check, Skipped};
pub use crate::matrix::{Code, Layer};
pub use crate::stack::survey::Confidence;

pub use self::fault::{Excuse, Fault, package_names, packages};
pub use self::omission::Omission;
pub use self::problem::{Judgement, Problem};
