//! Imports modules in an environment's own interpreter.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::child::{self, Finished};

/// A cold `import vllm` from network storage takes about a minute.
const TIME_LIMIT: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    /// Comes before each step, to name the one that crashes or hangs.
    Starting {
        module: String,
    },
    Imported {
        module: String,
        version: Option<String>,
    },
    Failed {
        module: String,
        error: String,
        traceback: String,
    },
    Gpus {
        names: Vec<String>,
        error: Option<String>,
    },
    /// The shared objects in the process at the end.
    Loaded {
        paths: Vec<String>,
    },
}

/// `ask_for_gpus` lets torch initialise CUDA.
pub fn ask(
    python: &Path,
    modules: &[String],
    ask_for_gpus: bool,
    limit: Option<Duration>,
) -> Finished<Event> {
    let mut command = Command::new(python);
    command.args(["-B", "-c", include_str!("import_modules.py")]);
    command.arg(if ask_for_gpus { "gpus" } else { "no-gpus" }).args(modules);
    child::run(command, limit.unwrap_or(TIME_LIMIT))
}
