//! `stackcheck.toml`: what to check, against which machines, and which findings are accepted.

mod document;
mod file;

pub use self::document::{ImageEntry, LockEntry, TargetEntry, WheelEntry};
pub use self::file::{FILE_NAME, PYPROJECT, Policy};
