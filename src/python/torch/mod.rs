//! torch: what a build is, what importing it loads, and which releases export which symbols.

mod build;
pub mod fit;
pub mod index;
pub mod installed;
pub mod layouts;
mod preloads;
pub mod releases;

pub use self::build::{Build, public_version};
pub use self::preloads::{Preload, Preloads};
