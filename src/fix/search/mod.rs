//! Searches for one plan that is known to work.
//!
//! For each problem, the [`Planner`](planner::Planner) ranks proposals by what is known before any
//! wheel is downloaded, and turns them into drafts in that order. A [`Draft`](draft::Draft) is a
//! few decisions, such as a release of torch. uv resolves it, and the resulting world is checked
//! like any other, which makes a [`Trial`].

mod as_of;
mod backtracking;
mod bisect;
mod boundary;
mod boundary_search;
mod candidate_selector;
pub(super) mod describe;
mod draft;
mod drafting;
mod orphans;
mod overwrites;
mod planner;
mod probe;
mod problem;
mod proposals;
mod provider;
mod rejection;
mod release_window;
mod request;
mod resolution;
mod torch_proposal;
mod trial;
mod verification;

pub use self::backtracking::{Solution, search};
pub use self::draft::{Decisions, Reason};
pub use self::overwrites::Overwrite;
pub use self::provider::Provider;
pub use self::request::Request;
pub use self::resolution::Resolution;
pub use self::trial::Trial;
