//! What following an image's command finds.

use std::path::{Path, PathBuf};

use crate::native::elf::Machine;
use crate::native::program::Damage;
use crate::source::{System, Variables};

#[derive(Debug, Default)]
pub struct Start {
    pub launches: Vec<Launch>,
    pub blocked: Vec<Blocked>,
    /// Why each part of the command that was not followed could not be.
    pub gaps: Vec<String>,
    /// The programs that the command or its scripts name anywhere, even where they were not followed.
    pub mentioned: Vec<PathBuf>,
    /// The folders of the Python scripts that are named. Python imports from there first.
    pub script_folders: Vec<PathBuf>,
    /// Whether a tool such as `poetry run` picks the environment.
    pub uses_project_environment: bool,
}

/// A program that the kernel would start.
#[derive(Debug, Clone)]
pub struct Launch {
    /// As it is named: a venv's `python` is a link to another.
    pub path: PathBuf,
    pub variables: Variables,
    pub working_dir: PathBuf,
    pub stake: Stake,
    pub loading: Loading,
}

/// What the dynamic loader makes of a program.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Loading {
    Succeeds,
    /// With the libraries that are not found, which are none if it lacks only symbols or versions.
    Fails(Vec<String>),
    /// It depends on something that was not followed.
    Undecided,
}

/// What a command's failure means for the container, from the least to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stake {
    /// The command may never be run, or its script handles the failure.
    Uncertain,
    /// Its script carries on without it.
    Partial,
    Fatal,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Blocked {
    pub obstacle: Obstacle,
    pub stake: Stake,
    /// The script that holds the command, unless the image's configuration does.
    pub script: Option<PathBuf>,
}

/// What keeps a container, or one of its commands, from starting.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Obstacle {
    UnknownUser,
    NoCommand(String),
    /// A script that an interpreter is given, or a folder that `cd` is.
    NoFile(PathBuf),
    /// Its user may not reach or run this file.
    Forbidden(PathBuf),
    /// This script or program names an interpreter that is not there.
    NoInterpreter(PathBuf, String),
    /// A script without `#!` is given to the kernel, with no shell to fall back on.
    NoShebang(PathBuf),
    Damaged(PathBuf, Damage),
    OtherProcessor(PathBuf, Machine),
    /// With the libraries that are not found.
    DoesNotLoad(PathBuf, Vec<String>),
}

impl Launch {
    /// The same files, with the variables and the working folder that this program gets.
    pub fn applied_to(&self, system: &System) -> System {
        System {
            source: system.source.clone(),
            variables: self.variables.clone(),
            working_dir: self.working_dir.clone(),
        }
    }
}

impl Obstacle {
    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::UnknownUser | Self::NoCommand(_) => None,
            Self::NoFile(file)
            | Self::Forbidden(file)
            | Self::NoInterpreter(file, _)
            | Self::NoShebang(file)
            | Self::Damaged(file, _)
            | Self::OtherProcessor(file, _)
            | Self::DoesNotLoad(file, _) => Some(file),
        }
    }
}
