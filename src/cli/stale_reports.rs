//! Overwrites earlier report files after exit status 2, so that none still claims a pass.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::ValueEnum;

use super::output;
use crate::checks::{Code, Finding};
use crate::fix::shell::Shell;
use crate::report::format::Format;
use crate::report::{Report, Reporter};
use crate::source::{Source, paths};

/// Replaces the report files that `args` name with a report of the failure. The args are read
/// unparsed, since parsing them may be what failed.
pub fn overwrite(program: &clap::Command, args: &[OsString], reason: &str) {
    let Some(command) = args.get(1).and_then(|name| program.find_subcommand(name)) else { return };
    if !command.get_arguments().any(|arg| arg.get_id() == "fail_on") {
        return;
    }
    let format = |name: &OsStr| Format::from_str(name.to_str()?, false).ok();
    let mut formats: Vec<_> = values(args, &["--format"]).into_iter().map(format).collect();
    let files = values(args, &["--output", "-o"]);
    // `-o` alone may have been meant as in `pip compile`, and name a file that is not a report.
    if formats.is_empty() && files.first().is_some_and(|file| is_text_report(file.as_ref())) {
        formats.push(Some(Format::Text));
    }
    // Leaking is harmless, since the process is about to exit.
    let command = command.get_name().to_owned().leak();
    for (format, file) in formats.into_iter().zip(files) {
        if let Some(format) = format.filter(|_| file != "-") {
            replace(Path::new(file), format, command, reason);
        }
    }
}

fn is_text_report(file: &Path) -> bool {
    let text = Source::Live.read_text(file).unwrap_or_default();
    let verdict = text.lines().last().unwrap_or_default();
    verdict.starts_with("Passed") || verdict.starts_with("Failed")
}

/// Replaces one report. A write error is not shown, since the original error matters more.
fn replace(file: &Path, format: Format, command: &'static str, reason: &str) {
    // An alert cannot fire on a metric that is absent, so that file is written even the first time.
    let is_monitored = format == Format::Prometheus;
    if !fs::metadata(file).map_or(is_monitored, |metadata| metadata.is_file()) {
        return;
    }
    // The subject is unknown. Using the file's path keeps the metrics of two files apart.
    let mut report = Report::new(command, paths::text(file));
    report.add(Finding::error(Code::CouldNotCheck, reason), Reporter::new(&Shell::default()));
    let written = output::write(Some(file), &format.render(&report, false));
    if written.is_err() && is_monitored && !file.is_symlink() {
        let _ = fs::remove_file(file);
    }
}

/// Returns the values of an option, written as `--name VALUE`, `--name=VALUE` or `-nVALUE`.
fn values<'a>(args: &'a [OsString], names: &[&str]) -> Vec<&'a OsStr> {
    let mut args = args.iter().take_while(|arg| *arg != "--");
    let mut found = Vec::new();
    while let Some(arg) = args.next() {
        for name in names {
            match arg.as_bytes().strip_prefix(name.as_bytes()) {
                Some([]) => found.extend(args.next().map(OsString::as_os_str)),
                Some([b'=', value @ ..]) => found.push(OsStr::from_bytes(value)),
                Some(value) if !name.starts_with("--") => found.push(OsStr::from_bytes(value)),
                _ => {}
            }
        }
    }
    found
}
