//! Builds a report from the findings of checks, and renders it.
//!
//! Findings enter a [`Report`] through a [`Reporter`], which completes their fixes, applies waivers
//! and folds consequences into their causes. The output formats never change a finding.

mod fold;
pub mod format;
mod model;
mod origin;
pub mod overview;
mod parts;
mod programs;
mod reporter;
mod scope;
mod waivers;

pub use self::model::{Metric, Report, ReportSection, Table};
pub use self::origin::StackOrigin;
pub use self::overview::base_needs;
pub use self::parts::ReportEntry;
pub use self::reporter::{ReportOptions, Reporter};
pub use self::scope::ProjectScope;
pub use self::waivers::{Waiver, WaiverPattern, Waivers};
