//! The edits and commands that carry out a step with one installer.

use std::fmt;

use crate::packaging::{DependencyEdit, Invocation};

/// One edit or command. `Display` formats it as a line for a shell.
#[derive(Debug, Clone)]
pub enum Action {
    /// An edit of files. `--apply` makes the `changes` itself, and `command` is for pasting.
    Edit {
        command: String,
        changes: Vec<DependencyEdit>,
    },
    Run(Tool, Invocation),
    /// A line that only the user can act on.
    Manual(String),
}

/// The program that an [`Action::Run`] starts, in as much detail as `--apply` needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Pip,
    UvInstall,
    UvUninstall,
    UvLock,
    UvSync,
    Conda,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Edit { command, .. } | Self::Manual(command) => f.write_str(command),
            Self::Run(_, invocation) => invocation.fmt(f),
        }
    }
}
