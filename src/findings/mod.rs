//! The values in which a run's results are collected: a [`Report`] of [`Finding`]s, each with its
//! [`Fix`]es. Every stage may name them, and they depend on none.

mod finding;
mod fix;
mod parts;
mod plan;
mod report;
mod scope;
mod severity;
mod skipped;

pub use self::finding::{Cause, Detail, Evidence, Finding, Location};
pub use self::fix::{Fix, Install, Step, Word};
pub use self::parts::Entry;
pub use self::plan::{Applied, Conflict, FileEdit, PackageChange, Plan, Remaining};
pub use self::report::{Measure, Report, Section, Table};
pub use self::scope::Scope;
pub use self::severity::{Confidence, Severity, Weight};
pub use self::skipped::{Check, Skipped};
pub use crate::matrix::{Code, Layer};
