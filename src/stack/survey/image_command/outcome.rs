//! The results of simulating an image's command.

use std::path::{Path, PathBuf};

use crate::native::elf::CpuArch;
use crate::native::program::ExecutableError;
use crate::source::{System, Variables};

#[derive(Debug, Default)]
pub struct CommandAnalysis {
    pub launches: Vec<Launch>,
    pub failures: Vec<FailedCommand>,
    /// The reason for each part of the command that could not be simulated.
    pub gaps: Vec<String>,
    /// The programs named anywhere in the command or its scripts, even in parts not simulated.
    pub mentioned: Vec<PathBuf>,
    /// The folders of the Python scripts that are named. Python imports from these first.
    pub script_folders: Vec<PathBuf>,
    /// Whether a tool such as `poetry run` picks the environment.
    pub uses_project_environment: bool,
}

/// A program that the kernel would start.
#[derive(Debug, Clone)]
pub struct Launch {
    /// The path with symlinks unresolved, because a venv's `python` is a symlink.
    pub path: PathBuf,
    pub variables: Variables,
    pub working_dir: PathBuf,
    pub impact: FailureImpact,
    pub load_outcome: LoadOutcome,
}

/// The result of dynamically loading a program.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LoadOutcome {
    Succeeds,
    /// Holds the missing libraries, and is empty if only symbols or symbol versions are missing.
    Fails(Vec<String>),
    /// The result depends on something that was not simulated.
    Unknown,
}

/// What a command's failure means for the container, in increasing order of severity.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FailureImpact {
    /// The command may never be run, or its script handles the failure.
    Uncertain,
    /// The script continues after the failure.
    Partial,
    Fatal,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FailedCommand {
    pub error: StartupError,
    pub impact: FailureImpact,
    /// The script that contains the command, or `None` if it is in the image's configuration.
    pub script: Option<PathBuf>,
}

/// The reason why a container, or one of its commands, cannot start.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StartupError {
    UnknownUser,
    CommandNotFound(String),
    /// The script passed to an interpreter, or the folder passed to `cd`, does not exist.
    FileNotFound(PathBuf),
    /// The image's user may not access or execute this file.
    PermissionDenied(PathBuf),
    /// This script or program names an interpreter that does not exist.
    NoInterpreter(PathBuf, String),
    /// A script without `#!` is passed to the kernel, with no shell to fall back on.
    NoShebang(PathBuf),
    Damaged(PathBuf, ExecutableError),
    ArchMismatch(PathBuf, CpuArch),
    /// This program fails to load. The list holds the missing libraries.
    DoesNotLoad(PathBuf, Vec<String>),
}

impl Launch {
    /// Returns `system` with the environment variables and working folder of this program.
    pub fn applied_to(&self, system: &System) -> System {
        System {
            source: system.source.clone(),
            variables: self.variables.clone(),
            working_dir: self.working_dir.clone(),
        }
    }
}

impl StartupError {
    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::UnknownUser | Self::CommandNotFound(_) => None,
            Self::FileNotFound(file)
            | Self::PermissionDenied(file)
            | Self::NoInterpreter(file, _)
            | Self::NoShebang(file)
            | Self::Damaged(file, _)
            | Self::ArchMismatch(file, _)
            | Self::DoesNotLoad(file, _) => Some(file),
        }
    }
}
