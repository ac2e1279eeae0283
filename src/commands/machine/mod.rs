//! The commands that look at machines.

pub mod host;
