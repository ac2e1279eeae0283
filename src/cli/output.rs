//! Writes a report in the requested formats, and turns its verdict into an exit status.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use itertools::Itertools;

use crate::checks::Severity;
use crate::error::{AtPath, Error, Result};
use crate::report::Report;
use crate::report::format::Format;
use crate::source::saving;

pub const EXIT_PASSED: u8 = 0;
const EXIT_FAILED: u8 = 1;
pub const EXIT_COULD_NOT_CHECK: u8 = 2;

/// A command's own options, together with the options for its report.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct WithOutput<T: clap::Args> {
    #[command(flatten)]
    pub options: T,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Report")]
pub struct Output {
    /// The report's format [default: text]. Repeat it, with an --output for each, to write several
    #[arg(long, value_name = "FORMAT")]
    format: Vec<Format>,
    /// The file for the --format in the same position; `-` or none is standard output
    #[arg(long, short, value_name = "FILE")]
    output: Vec<PathBuf>,
    /// The lowest severity that fails the run [default: error]
    #[arg(long, value_name = "SEVERITY", value_parser = fail_on_parser())]
    fail_on: Option<Severity>,
    /// Show notes, long tables, and each finding's rule. Twice, also trace each read and search
    #[arg(long, short, action = clap::ArgAction::Count)]
    verbose: u8,
}

impl<T: clap::Args> WithOutput<T> {
    /// Runs `check` with the options, writes its report, and returns the exit status.
    pub fn run(&self, check: impl FnOnce(&T) -> Result<Report>) -> Result<u8> {
        let destinations = self.output.destinations()?;
        if self.output.verbose > 1 {
            trace_to_stderr();
        }
        let mut report = check(&self.options)?;
        report.fail_on = self.output.fail_on.unwrap_or(report.fail_on);
        for (format, file) in destinations {
            write(file, &format.render(&report, self.output.verbose > 0))?;
        }
        Ok(if report.passed() { EXIT_PASSED } else { EXIT_FAILED })
    }
}

impl Output {
    pub fn fail_on(&self) -> Severity {
        self.fail_on.unwrap_or(Severity::Error)
    }

    fn destinations(&self) -> Result<Vec<(Format, Option<&Path>)>> {
        let formats = if self.format.is_empty() { &[Format::Text] } else { &self.format[..] };
        if self.output.len() > formats.len() {
            return Err(Error::usage("each --output needs a --format of its own"));
        }
        let file = |index| self.output.get(index).map(PathBuf::as_path).filter(|file| *file != "-");
        let files: Vec<_> = (0..formats.len()).map(file).collect();
        if !files.iter().map(|file| file.map(saving::destination)).all_unique() {
            let reason = "two formats would go to one place; give each its own --output";
            return Err(Error::usage(reason));
        }
        Ok(formats.iter().copied().zip(files).collect())
    }
}

/// Prints the output of a command that has no verdict, and returns the exit status.
pub fn print(text: &str) -> Result<u8> {
    write(None, text).map(|()| EXIT_PASSED)
}

/// Writes `text` to `file` without colour, or else to standard output. A closed pipe is ignored.
pub fn write(file: Option<&Path>, text: &str) -> Result<()> {
    let Some(file) = file else {
        let mut stdout = anstream::stdout().lock();
        return match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result.at("standard output"),
        };
    };
    saving::save(file, anstream::adapter::strip_str(text).to_string().as_bytes()).at(file)
}

fn trace_to_stderr() {
    let log = tracing_subscriber::fmt().without_time().with_target(false).with_level(false);
    let log = log.with_max_level(tracing::Level::TRACE).with_writer(io::stderr);
    // This fails only if the calling program has already set a subscriber, which is then used.
    let _ = log.log_internal_errors(false).try_init();
}

fn fail_on_parser() -> impl TypedValueParser<Value = Severity> {
    PossibleValuesParser::new(["error", "warning"])
        .map(|name| if name == "error" { Severity::Error } else { Severity::Warning })
}
