//! From problems to a report: waives, words, folds and renders.

pub mod base_needs;
mod compose;
mod fold;
pub mod format;
mod model;
pub mod overview;
mod parts;
pub mod plan;
mod scope;
mod waivers;
pub mod wording;

pub use self::compose::Audience;
pub use self::model::{Measure, Report, Section, Table};
pub use self::parts::Entry;
pub use self::scope::Scope;
pub use self::waivers::{Ignore, Waivers};
