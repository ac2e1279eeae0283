//! After exit status 2, no report file may go on saying that the check passed.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::ValueEnum;

use super::output;
use crate::checks::{Code, Finding};
use crate::report::Report;
use crate::report::format::Format;
use crate::source::{Source, paths};

/// Why a run has no verdict.
#[derive(Debug, Clone, Copy)]
pub enum Failure<'a> {
    /// The command line was refused.
    Usage,
    Check(&'a str),
}

/// Puts a report of the failure in place of the earlier reports that the command line names. It
/// reads the raw arguments, since the failure may be that they cannot be parsed.
pub fn earlier_reports(program: &clap::Command, arguments: &[OsString], failure: Failure) {
    let Some(command) = arguments.get(1).and_then(|name| program.find_subcommand(name)) else {
        return;
    };
    if !command.get_arguments().any(|argument| argument.get_id() == "fail_on") {
        return;
    }
    let format = |name: &OsStr| Format::from_str(name.to_str()?, false).ok();
    let mut formats: Vec<_> = values(arguments, &["--format"]).into_iter().map(format).collect();
    let files = values(arguments, &["--output", "-o"]);
    // `-o` alone may have been meant as in `pip compile`, and name a file that is no report.
    if formats.is_empty() && files.first().is_some_and(|file| is_text_report(file.as_ref())) {
        formats.push(Some(Format::Text));
    }
    let reason = match failure {
        Failure::Usage => "the command line is not valid",
        Failure::Check(reason) => reason,
    };
    // The process is about to end.
    let command = command.get_name().to_owned().leak();
    for (format, file) in formats.into_iter().zip(files) {
        if let Some(format) = format.filter(|_| file != "-") {
            replace(Path::new(file), format, command, reason);
        }
    }
}

fn is_text_report(file: &Path) -> bool {
    let text = Source::Live.read_text(file).unwrap_or_default();
    text.lines()
        .last()
        .is_some_and(|verdict| verdict.starts_with("Passed") || verdict.starts_with("Failed"))
}

/// The error on standard error is the one that matters, so a further one here is not shown.
fn replace(file: &Path, format: Format, command: &'static str, reason: &str) {
    // An alert cannot fire on a metric that is absent, so that file is written even the first time.
    let is_monitored = format == Format::Prometheus;
    if !fs::metadata(file).map_or(is_monitored, |found| found.is_file()) {
        return;
    }
    // The file stands for the subject, which is unknown. That keeps two files' metrics apart.
    let mut report = Report::new(command, paths::text(file));
    report.add(Finding::error(Code::CouldNotCheck, reason));
    if output::write(Some(file), &format.render(&report, false)).is_err()
        && is_monitored
        && !file.is_symlink()
    {
        let _ = fs::remove_file(file);
    }
}

/// The values of an option, written as `--name VALUE`, `--name=VALUE` or `-nVALUE`.
fn values<'a>(arguments: &'a [OsString], names: &[&str]) -> Vec<&'a OsStr> {
    let mut arguments = arguments.iter().take_while(|argument| *argument != "--");
    let mut found = Vec::new();
    while let Some(argument) = arguments.next() {
        for name in names {
            match argument.as_bytes().strip_prefix(name.as_bytes()) {
                Some([]) => found.extend(arguments.next().map(OsString::as_os_str)),
                Some([b'=', value @ ..]) => found.push(OsStr::from_bytes(value)),
                Some(value) if !name.starts_with("--") => found.push(OsStr::from_bytes(value)),
                _ => {}
            }
        }
    }
    found
}
