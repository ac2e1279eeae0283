//! Imports modules in an environment's own interpreter.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::child::{self, Finished};

/// A cold `import vllm` from network storage takes about a minute.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    /// Sent before each step, so that the parent can name the step that crashes or hangs.
    Starting { module: String },
    /// The module was imported.
    Imported { module: String, version: Option<String> },
    /// Importing the module raised an exception.
    Failed { module: String, error: String, traceback: String },
    /// The GPUs that torch found, or the error from querying them.
    Gpus { names: Vec<String>, error: Option<String> },
    /// The shared objects that are loaded after all imports.
    Loaded { paths: Vec<String> },
}

/// Imports `modules` with `python`. If `query_gpus` is set, torch also initialises CUDA.
pub fn ask(
    python: &Path,
    modules: &[String],
    query_gpus: bool,
    timeout: Option<Duration>,
) -> Finished<Event> {
    let mut command = Command::new(python);
    command.args(["-B", "-c", include_str!("import_modules.py")]);
    command.arg(if query_gpus { "gpus" } else { "no-gpus" }).args(modules);
    child::run(command, timeout.unwrap_or(DEFAULT_TIMEOUT))
}
