//! Parses the command line, runs the subcommand, and chooses the exit status.

#[cfg(feature = "python")]
mod bindings;
pub mod commands;
mod machine;
mod output;
mod pipeline;
pub mod policy;
mod software;
mod stale_reports;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::output::{EXIT_COULD_NOT_CHECK, EXIT_PASSED};
use crate::error::Result;
use crate::safe_url::redact;
use crate::source;
use crate::text::printable;

const EXAMPLES: &str = "\
Examples:
  stackcheck env                                       Check the active environment
  stackcheck env .venv --gpu h100 --driver 580.95.05   Check an environment against a target
  stackcheck fix --apply                               Find a plan that fixes it, and apply it
  stackcheck lock requirements.txt                     Check requirements before installing
  stackcheck host                                      Find why CUDA does not initialise
  stackcheck image docker://example.com/app:v2         Check a container image
  python serve.py 2>&1 | stackcheck explain -          Explain an error

Exit status: 0 passed, 1 a finding failed the run, 2 the check could not be made.";

/// Find why a CUDA stack does not work, and the command that fixes it.
#[derive(Debug, Parser)]
#[command(name = "stackcheck", version = concat!(env!("CARGO_PKG_VERSION"), " (matrix ", env!("MATRIX_DATE"), ")"))]
#[command(after_help = EXAMPLES)]
struct Cli {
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
    let could_not_check = |reason: &str| {
        stale_reports::overwrite(&Cli::command(), &arguments, reason);
        EXIT_COULD_NOT_CHECK
    };
    let status = match Cli::try_parse_from(&arguments) {
        Ok(Cli { command }) => execute(command).unwrap_or_else(|error| {
            for line in format!("error: {error}").lines() {
                // A failure to write to standard error cannot be reported.
                let _ = writeln!(anstream::stderr(), "{}", printable(line));
            }
            could_not_check(&error.to_string())
        }),
        Err(usage) => {
            // The message quotes what was typed, which may be a URL with a password.
            let message = usage.render().to_string();
            let _ = match redact(&message) {
                redacted if redacted == message => usage.print(),
                redacted => write!(std::io::stderr(), "{redacted}"),
            };
            let reason = "the command line is not valid";
            if usage.use_stderr() { could_not_check(reason) } else { EXIT_PASSED }
        }
    };
    status.into()
}

fn execute(command: Command) -> Result<u8> {
    // This fails only if the calling program has already built a global pool, which is then used.
    let _ = rayon::ThreadPoolBuilder::new().num_threads(source::reader_threads()).build_global();
    match command {
        Command::Software(command) => command.execute(),
        Command::Machine(command) => command.execute(),
        Command::Pipeline(command) => command.execute(),
        Command::Completions { shell } => output::print(&completions(shell)),
    }
}

fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "stackcheck", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}
