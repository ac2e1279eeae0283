//! The commands that look at machines.

pub mod diff;
pub mod host;
pub mod lxc;
pub mod snapshot;
