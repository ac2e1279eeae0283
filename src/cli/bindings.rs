//! The native half of the Python module. It parses the same options as the command line, so the
//! two interfaces cannot drift apart.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Parser;
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;

use crate::checks::Severity;
use crate::cli::commands::{abi, env, explain, fix, image, lib, lock, machine, process, program};
use crate::error::{Error, Result};
use crate::machine::probes;
use crate::report::Report;
use crate::report::format::Format;
use crate::safe_url::redact;
use crate::source;

#[derive(Debug, Parser)]
#[command(no_binary_name = true)]
enum Request {
    Env(env::Options),
    Fix(Box<fix::Options>),
    Program(program::Options),
    Process(process::Options),
    Abi(abi::Options),
    Lib(lib::Options),
    Host(machine::host::Options),
    Image(image::Options),
    Lock(lock::Options),
    Explain(explain::Options),
}

impl Request {
    fn run(&self, fail_on: Severity) -> Result<Report> {
        match self {
            Self::Env(options) => env::run(options),
            Self::Fix(options) => fix::run(options, fail_on),
            Self::Program(options) => program::run(options),
            Self::Process(options) => process::run(options),
            Self::Abi(options) => abi::run(options),
            Self::Lib(options) => lib::run(options),
            Self::Host(options) => machine::host::run(options),
            Self::Image(options) => image::run(options),
            Self::Lock(options) => lock::run(options),
            Self::Explain(options) => explain::run(options),
        }
    }
}

/// Returns the report as JSON and as text. `program` is the executable that runs the probes.
#[pyfunction]
fn run(
    py: Python,
    arguments: Vec<OsString>,
    program: Option<PathBuf>,
    fail_on_warning: bool,
    verbose: bool,
) -> PyResult<(String, String)> {
    let request = Request::try_parse_from(arguments).map_err(|usage| {
        let message = usage.to_string();
        let first_paragraph = message.split("\n\n").next().unwrap_or_default();
        PyValueError::new_err(redact(first_paragraph.trim_start_matches("error: ")).into_owned())
    })?;
    // Without this, a probe would execute Python again.
    probes::set_program(program.unwrap_or_else(|| "stackcheck".into()));
    py.detach(|| {
        // Threads that outlived the call would be missing after the caller forks.
        let threads = rayon::ThreadPoolBuilder::new().num_threads(source::reader_threads()).build();
        let threads = threads.map_err(|error| PyOSError::new_err(error.to_string()))?;
        let fail_on = if fail_on_warning { Severity::Warning } else { Severity::Error };
        let mut report = threads.install(|| request.run(fail_on))?;
        report.fail_on = fail_on;
        let text = anstream::adapter::strip_str(&Format::Text.render(&report, verbose)).to_string();
        Ok((Format::Json.render(&report, verbose), text))
    })
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match &error {
            // Python picks the subclass, such as FileNotFoundError, from the errno.
            Error::Io { path, source } if let Some(errno) = source.raw_os_error() => {
                let name = path.to_str().map_or(path.into(), |it| OsString::from(&*redact(it)));
                PyOSError::new_err((errno, source.to_string(), name))
            }
            Error::Io { .. } => PyOSError::new_err(error.to_string()),
            Error::Invalid { .. } | Error::Usage(_) => PyValueError::new_err(error.to_string()),
        }
    }
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(run, module)?)
}
