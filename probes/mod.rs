//! All that runs in a child process. Each probe has a half that asks, by executing this program
//! again with a [`Request`], and a half that serves it there.

pub mod child;
pub mod cuda;
mod gpu;
pub mod import;
pub mod nodes;
pub mod nvml;
mod progress;

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::child::Ending;
pub use self::gpu::{Device, Launch};
use self::progress::{Progress, State};
use crate::error::Result;

static PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// Names the stackcheck executable, for a caller that is another program, such as Python.
#[cfg(feature = "python")]
pub fn set_program(path: impl Into<PathBuf>) {
    PROGRAM.get_or_init(|| path.into());
}

#[derive(Debug, clap::Subcommand)]
pub enum Request {
    Nodes {
        paths: Vec<String>,
    },
    Cuda {
        library: PathBuf,
        #[arg(long)]
        launch: bool,
    },
    Nvml {
        library: PathBuf,
    },
}

/// How far a probe got, and how it ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Probed<T> {
    #[serde(flatten)]
    pub answer: T,
    /// The call that never returned, if there was one.
    pub stopped_in: Option<String>,
    pub ending: Ending,
    pub stderr: String,
}

impl Request {
    pub fn serve(&self) -> Result<()> {
        match self {
            Self::Nodes { paths } => nodes::serve(paths, &mut Progress::open()?),
            Self::Cuda { library, launch } => cuda::serve(library, *launch, &mut Progress::open()?),
            Self::Nvml { library } => nvml::serve(library, &mut Progress::open()?),
        }
        Ok(())
    }
}

fn command(probe: &str) -> Command {
    let program = PROGRAM.get().cloned().or_else(|| std::env::current_exe().ok());
    // Without /proc a program cannot find itself, and libcuda's failure there is worth reporting.
    let program = program.or_else(|| std::env::args_os().next().map(PathBuf::from));
    let mut command = Command::new(program.unwrap_or_default());
    command.args(["probe", probe]);
    command
}

fn ask<T: DeserializeOwned + Default>(command: Command, limit: Duration) -> Probed<T> {
    let child::Finished { mut answers, stderr, ending } = child::run(command, limit);
    let State { answer, calling } = answers.pop().unwrap_or_default();
    Probed { answer, stopped_in: calling, ending, stderr }
}

impl<T> Probed<T> {
    /// A library that calls `exit(0)` ends the probe as surely as one that crashes.
    pub fn is_complete(&self) -> bool {
        self.ending.is_success() && self.stopped_in.is_none()
    }
}
