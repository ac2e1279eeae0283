//! Identifies torch builds, and which releases export which symbols.

mod build;
pub mod fit;
pub mod index;
pub mod installed;
pub mod layouts;
pub mod releases;
pub mod variant;

pub use self::build::{TorchBuild, public_version};
