//! Hosts, LXC containers, running processes, and the target that a stack is checked against.

pub mod host;
pub mod lxc;
#[path = "../../probes/mod.rs"]
pub mod probes;
pub mod process;
pub mod target;
