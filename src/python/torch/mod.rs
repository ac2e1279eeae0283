//! Identifies torch builds, what importing torch loads, and which releases export which symbols.

mod build;
pub mod fit;
pub mod index;
pub mod installed;
pub mod layouts;
mod preloads;
pub mod releases;
pub mod variant;

pub use self::build::{TorchBuild, public_version};
pub use self::preloads::{Preload, Preloads};
