//! The questions that the evaluator takes, and its answers.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::text::quote;

/// Something that the user runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Entry {
    Module(String),
    /// A file that is run as `__main__`.
    Script(PathBuf),
}

/// The result of running the entry points.
#[derive(Debug, Default)]
pub struct Evaluation {
    pub outcomes: Vec<(Entry, Outcome)>,
    /// The extension modules and `ctypes` libraries that may be loaded, in order.
    pub native_loads: Vec<PathBuf>,
    /// The files of the modules that may run, in order.
    pub files: Vec<Arc<Path>>,
    /// How many names were read from modules of the environment.
    pub names_read: usize,
    /// How many of those could not be shown to exist or to be absent.
    pub names_undecided: usize,
    /// Whether the evaluator used up its steps, and followed no call after that.
    pub reached_step_limit: bool,
}

#[derive(Debug, Clone)]
pub enum Outcome {
    /// No failure is certain.
    NoFailure,
    Fails(Failure),
    /// A line would fail, unless an earlier one, which was not followed, prevents that.
    Unproven {
        at: Frame,
        unfollowed: Frame,
    },
    /// The evaluation ended in an exception that it cannot put down to a package, and so does not
    /// trust. The entry point's remaining code was not evaluated.
    Unexplained {
        exception: String,
        at: Frame,
    },
}

/// An exception that is surely raised, and that no handler catches.
#[derive(Debug, Clone)]
pub struct Failure {
    pub cause: Cause,
    /// The imports and calls that lead from the entry point to the failing line, which is last.
    pub traceback: Vec<Frame>,
    /// The text that the package's own `raise` gives, if it has one and that is known.
    pub message: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cause {
    MissingModule {
        name: String,
        /// The file or folder of the package that lacks this submodule.
        parent: Option<Arc<Path>>,
    },
    /// A distribution whose version is asked for, and which is not installed.
    MissingDistribution(String),
    MissingName {
        name: String,
        module: String,
        file: Arc<Path>,
    },
    /// A `raise` that depends on a version.
    Version {
        owner: VersionOwner,
        version: String,
    },
    NativeLoad(PathBuf),
}

/// How the code asked for a version.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum VersionOwner {
    /// Through `importlib.metadata`, by this name.
    Distribution(String),
    /// Through the `__version__` of the module in this file.
    Module(Arc<Path>),
}

/// A line that is being run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame {
    pub module: Arc<str>,
    pub file: Arc<Path>,
    pub line: u32,
    /// Whether the line is in a function, and not in the module's own body.
    pub is_call: bool,
}

impl Entry {
    pub fn module(&self) -> Option<&str> {
        if let Self::Module(name) = self { Some(name) } else { None }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Module(name) => write!(f, "import {name}"),
            Self::Script(path) => write!(f, "python {}", quote(path)),
        }
    }
}
