//! Starts a probe and collects its answer. This is the parent process's side of a probe.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::child::{self, Ending};
use super::progress::State;

static PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// Sets the path of the stackcheck executable, for callers in another program, such as Python.
#[cfg(feature = "python")]
pub fn set_program(path: impl Into<PathBuf>) {
    PROGRAM.get_or_init(|| path.into());
}

/// A probe's answer, which may be partial, and how the probe ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Probed<T> {
    #[serde(flatten)]
    pub answer: T,
    /// The call that never returned, if there was one.
    pub stopped_in: Option<String>,
    pub ending: Ending,
    pub stderr: String,
}

pub(super) fn command(probe: &str, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let program = PROGRAM.get().cloned().or_else(|| std::env::current_exe().ok());
    // `current_exe` needs /proc. Fall back to argv[0], so that libcuda's failure there is reported.
    let program = program.or_else(|| std::env::args_os().next().map(PathBuf::from));
    let mut command = Command::new(program.unwrap_or_default());
    command.args(["probe", probe]).args(args);
    command
}

pub(super) fn ask<T: DeserializeOwned + Default>(command: Command, timeout: Duration) -> Probed<T> {
    let child::Finished { mut answers, stderr, ending } = child::run(command, timeout);
    let State { answer, calling } = answers.pop().unwrap_or_default();
    Probed { answer, stopped_in: calling, ending, stderr }
}

impl<T> Probed<T> {
    /// Returns whether the probe ran to its end. A library that calls `exit(0)` also cuts it short.
    pub fn is_complete(&self) -> bool {
        self.ending == (Ending::Exit { status: 0 }) && self.stopped_in.is_none()
    }
}
