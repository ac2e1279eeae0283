//! The command line: its arguments and its exit status.

mod machine;
mod output;
mod software;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

use self::output::Output;
use crate::error::Result;
use crate::report::words::printable;

const PASSED: u8 = 0;
const FAILED: u8 = 1;
const COULD_NOT_CHECK: u8 = 2;

/// Finds why a CUDA stack does not work, and the command that mends it.
#[derive(Debug, Parser)]
#[command(name = "stackcheck", version = concat!(env!("CARGO_PKG_VERSION"), " (matrix ", env!("MATRIX_DATE"), ")"))]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Software(software::Command),
    #[command(flatten)]
    Machine(machine::Command),
}

/// Runs the command line. `arguments` starts with the program's name.
///
/// The status is 0 if the check passed, 1 if a finding failed it, and 2 if it could not be made.
/// Probes execute the calling program again, which must pass its arguments here unchanged.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let status = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => execute(arguments.command).unwrap_or_else(|error| {
            for line in format!("error: {error}").lines() {
                anstream::eprintln!("{}", printable(line));
            }
            COULD_NOT_CHECK
        }),
        Err(usage) => {
            let _ = usage.print();
            if usage.use_stderr() { COULD_NOT_CHECK } else { PASSED }
        }
    };
    status.into()
}

fn execute(command: Command) -> Result<u8> {
    match command {
        Command::Software(command) => command.execute(),
        Command::Machine(command) => command.execute(),
    }
}
