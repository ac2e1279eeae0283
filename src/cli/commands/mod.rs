//! Each command: its options, and the steps from them to a report.

pub mod abi;
pub mod cache;
pub mod env;
pub mod explain;
pub mod fix;
pub mod gate;
pub mod image;
pub mod index;
mod installed;
pub mod lib;
pub mod lock;
pub mod machine;
mod pending;
pub mod process;
pub mod program;
mod scope;
pub mod target;
mod waiving;
