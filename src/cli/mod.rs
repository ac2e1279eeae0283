//! The command line: its arguments and its exit status.

#[cfg(feature = "python")]
mod bindings;
pub mod commands;
mod machine;
mod output;
mod pipeline;
pub mod policy;
mod retract;
mod software;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::output::{COULD_NOT_CHECK, PASSED};
use self::retract::Failure;
use crate::error::Result;
use crate::safe_url::redact;
use crate::source;
use crate::text::printable;

const EXAMPLES: &str = "\
Examples:
  stackcheck env                                       Does the active environment work here?
  stackcheck env .venv --gpu h100 --driver 580.95.05   Will this one work on that machine?
  stackcheck fix --apply                               Find one plan that fixes it, and run that
  stackcheck lock requirements.txt                     Will this work once it is installed?
  stackcheck host                                      Why does CUDA not initialise?
  stackcheck image docker://example.com/app:v2         Does this image work?
  python serve.py 2>&1 | stackcheck explain -          What does this error mean?

Exit status: 0 passed, 1 a finding failed the run, 2 the check could not be made.";

/// Finds why a CUDA stack does not work, and the command that fixes it.
#[derive(Debug, Parser)]
#[command(name = "stackcheck", version = concat!(env!("CARGO_PKG_VERSION"), " (matrix ", env!("MATRIX_DATE"), ")"))]
#[command(after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Software(Box<software::Command>),
    #[command(flatten)]
    Machine(machine::Command),
    #[command(flatten)]
    Pipeline(pipeline::Command),
    /// Print the script that completes these commands in a shell
    #[command(after_help = "Example:\n  source <(stackcheck completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// Runs the command line. `arguments` starts with the program's name.
///
/// The status is 0 if the check passed, 1 if a finding failed it, and 2 if it could not be made.
/// Probes execute the calling program again, which must pass its arguments here unchanged.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let arguments: Vec<_> = arguments.into_iter().collect();
    let could_not_check = |failure: Failure| {
        retract::earlier_reports(&Arguments::command(), &arguments, failure);
        COULD_NOT_CHECK
    };
    let status = match Arguments::try_parse_from(&arguments) {
        Ok(Arguments { command }) => execute(command).unwrap_or_else(|error| {
            for line in format!("error: {error}").lines() {
                // If this fails, there is nowhere left to say so.
                let _ = writeln!(anstream::stderr(), "{}", printable(line));
            }
            could_not_check(Failure::Check(&error.to_string()))
        }),
        Err(usage) => {
            // The message quotes what was typed, which may be a URL with a password.
            let message = usage.render().to_string();
            let _ = match redact(&message) {
                shown if shown == message => usage.print(),
                shown => write!(std::io::stderr(), "{shown}"),
            };
            if usage.use_stderr() { could_not_check(Failure::Usage) } else { PASSED }
        }
    };
    status.into()
}

fn execute(command: Command) -> Result<u8> {
    // This fails only if the calling program has a pool of its own, which will do.
    let _ = rayon::ThreadPoolBuilder::new().num_threads(source::reader_threads()).build_global();
    match command {
        Command::Software(command) => command.execute(),
        Command::Machine(command) => command.execute(),
        Command::Pipeline(command) => command.execute(),
        Command::Completions { shell } => output::write(None, &completions(shell)).map(|()| PASSED),
    }
}

fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "stackcheck", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}
