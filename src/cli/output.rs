//! Where a report goes, and in which formats.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use itertools::Itertools;

use crate::checks::Severity;
use crate::error::{AtPath, Error, Result};
use crate::report::Report;
use crate::report::format::Format;
use crate::source::saving;

pub const PASSED: u8 = 0;
const FAILED: u8 = 1;
pub const COULD_NOT_CHECK: u8 = 2;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Report")]
pub struct Output {
    /// The report's format [default: text]. Repeat it, with an --output for each, to write several
    #[arg(long, value_name = "FORMAT")]
    format: Vec<Format>,
    /// The file for the --format in the same position; `-` or none is standard output
    #[arg(long, short, value_name = "FILE")]
    output: Vec<PathBuf>,
    /// The least severity that fails the run [default: error]
    #[arg(long, value_name = "SEVERITY", value_parser = fail_on_parser())]
    fail_on: Option<Severity>,
    /// Show notes, long tables, and each finding's rule. Twice, also trace each read and search
    #[arg(long, short, action = clap::ArgAction::Count)]
    verbose: u8,
}

impl Output {
    /// Makes the check, writes its report, and gives the exit status.
    pub fn deliver(&self, check: impl FnOnce() -> Result<Report>) -> Result<u8> {
        let destinations = self.destinations()?;
        if self.verbose > 1 {
            trace_to_stderr();
        }
        let mut report = check()?;
        report.fail_on = self.fail_on.unwrap_or(report.fail_on);
        for (format, file) in destinations {
            write(file, &format.render(&report, self.verbose > 0))?;
        }
        Ok(if report.passed() { PASSED } else { FAILED })
    }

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
            return Err(Error::usage(
                "two formats would go to one place; give each its own --output",
            ));
        }
        Ok(formats.iter().copied().zip(files).collect())
    }
}

/// Writes to a file, without colour, or else to standard output. A closed pipe is no error.
pub fn write(file: Option<&Path>, text: &str) -> Result<()> {
    let Some(file) = file else {
        let mut stdout = anstream::stdout().lock();
        return match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
            Err(closed) if closed.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome.at("standard output"),
        };
    };
    saving::save(file, anstream::adapter::strip_str(text).to_string().as_bytes()).at(file)
}

fn trace_to_stderr() {
    let subscriber =
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(io::stderr);
    // This fails only if the calling program has a subscriber of its own, which will do.
    let _ = subscriber
        .without_time()
        .with_target(false)
        .with_level(false)
        .log_internal_errors(false)
        .try_init();
}

fn fail_on_parser() -> impl TypedValueParser<Value = Severity> {
    PossibleValuesParser::new(["error", "warning"])
        .map(|name| if name == "error" { Severity::Error } else { Severity::Warning })
}
