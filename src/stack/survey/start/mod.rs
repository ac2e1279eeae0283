//! What an image's `ENTRYPOINT` and `CMD` would run, and what would keep each program from starting.
//!
//! The command is followed as the kernel, the shell and wrappers such as `env` would follow it, and
//! nothing is run. A value that only a running container has is unknown, and whatever depends on
//! one is listed as not checked.

mod builtins;
mod changes;
mod exec;
mod expansion;
mod mentions;
mod outcome;
mod parse;
mod shell;
mod state;
mod syntax;
mod walk;
mod wrappers;

pub use self::outcome::{Blocked, Launch, Loading, Obstacle, Stake, Start};
pub use self::walk::follow;
#[cfg(any(test, fuzzing))]
pub use self::walk::follow_script;
