//! Reads `stackcheck.toml`, which lists the inputs to check, the targets and the waivers.

mod document;
mod file;

pub use self::document::{ImageEntry, LockEntry, TargetEntry, WheelEntry};
pub use self::file::{FILE_NAME, PYPROJECT, Policy};
