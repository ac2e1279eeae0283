//! What a step that changes packages comes to, for one installer.

use std::fmt;

use crate::packaging::{FileChange, Invocation};

/// It is displayed as a line for a shell.
#[derive(Debug, Clone)]
pub enum Action {
    /// `--apply` makes the `changes` itself. The `command` makes them for whoever pastes the plan.
    Edit {
        command: String,
        changes: Vec<FileChange>,
    },
    Run(Tool, Invocation),
    /// A line that only the user can act on.
    Manual(String),
}

/// What an [`Action::Run`] starts, as far as `--apply` treats them differently.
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
