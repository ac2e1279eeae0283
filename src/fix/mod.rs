//! The search for one plan that is known to work. docs/fix.md gives its rules.
//!
//! A [`Draft`](draft::Draft) is a few decisions, such as a release of torch. uv resolves it, and the
//! world that results is judged like any other: that is a [`Trial`]. Each flaw of a trial has its
//! proposals, which are ranked by what is known before a wheel is downloaded, and tried in that order.

mod draft;
mod drafting;
mod era;
mod flaw;
mod lineup;
mod market;
mod obstacle;
mod orphans;
mod overwrites;
mod plan;
mod proposals;
mod resolution;
mod resolved;
mod screen;
mod search;
pub mod shell;
mod stack;
mod trial;

pub use self::draft::Reason;
pub use self::market::Market;
pub use self::obstacle::{Hold, Impasse, Misfit, Obstacle};
pub use self::overwrites::Overwrite;
pub use self::plan::{Applied, Conflict, FileEdit, PackageChange, Plan, Remaining};
pub use self::resolution::Resolution;
pub use self::search::{Outcome, search};
pub use self::stack::Stack;
pub use self::trial::Trial;
