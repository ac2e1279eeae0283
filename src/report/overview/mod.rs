//! Adds what a report shows besides findings: a row for each layer, tables, and facts for JSON.

pub mod base_needs;
mod binaries;
mod environment;
pub mod fleet;
pub mod host;
mod import;
pub mod lxc;
pub mod process;

pub use self::binaries::{describe_linkage, describe_prerequisites};
pub use self::environment::describe_environment;
pub use self::import::describe_import;
