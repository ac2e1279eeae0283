//! Spells a fix's steps as commands that can be pasted where the fault is, and that last.

mod action;
mod conda;
mod context;
mod installers;
mod list;
mod project;
mod project_commands;
mod steps;

pub use self::action::{Action, Tool};
pub use self::context::{Installer, Shell};
