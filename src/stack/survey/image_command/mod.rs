//! Finds what an image's `ENTRYPOINT` and `CMD` would run, and why a program would fail to start.
//!
//! The kernel, the shell and wrappers such as `env` are simulated, and nothing is run. A value that
//! only a running container has is unknown, and whatever depends on it is listed as not checked.

mod builtins;
mod exec;
mod expansion;
mod mentions;
mod outcome;
mod parse;
mod shell;
mod side_effects;
mod simulator;
mod state;
mod syntax;
mod wrappers;

pub use self::outcome::{
    CommandAnalysis, FailedCommand, FailureImpact, Launch, LoadOutcome, StartupError,
};
pub use self::simulator::simulate;
#[cfg(any(test, fuzzing))]
pub use self::simulator::simulate_script;
