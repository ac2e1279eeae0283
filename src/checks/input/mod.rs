//! The checks of what a command was given, which that command calls directly.

pub mod check_skipped;
pub mod no_wheel;
pub mod nothing_checked;
pub mod unfit_wheel;
pub mod unusable_program;
