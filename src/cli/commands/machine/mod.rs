//! The commands that check machines.

pub mod diff;
pub mod host;
pub mod lxc;
pub mod snapshot;
