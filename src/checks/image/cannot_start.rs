//! `image-cannot-start`: the image's command cannot run, or its user cannot read its environment.

use std::path::Path;

use serde::Serialize;

use crate::checks::{Code, Finding, Fix, Severity, Step};
use crate::native::program::ExecutableError;
use crate::source::paths;
use crate::stack::survey::image_command::{FailedCommand, FailureImpact, StartupError};
use crate::text::list_first;

#[derive(Serialize)]
struct Evidence<'a> {
    user: &'a str,
    file: Option<String>,
}

pub fn failed_command(failure: &FailedCommand, user: &str) -> Finding {
    let FailedCommand { error, impact, script } = failure;
    let user = if user.is_empty() { "root" } else { user };
    let (message, fix) = describe(error, user);
    let (severity, effect) = match impact {
        FailureImpact::Fatal => (Severity::Error, None),
        FailureImpact::Partial => {
            (Severity::Warning, Some("the command fails, and the rest carries on"))
        }
        FailureImpact::Uncertain => (Severity::Warning, Some("the command fails if it is run")),
    };
    let script = script.as_deref().filter(|script| Some(*script) != error.file());
    Finding::new(severity, Code::ImageCannotStart, message)
        .details("run by", script.map(paths::text))
        .details("effect", effect.map(str::to_owned))
        .evidence(Evidence { user, file: error.file().map(paths::text) })
        .fix(Fix::advice(fix))
}

/// Returns the message and the suggested fix for `error`.
fn describe(error: &StartupError, user: &str) -> (String, &'static str) {
    const LINE_ENDINGS: &str = "save the script with Unix line endings";
    match error {
        StartupError::UnknownUser => (
            format!("the image's USER, {user}, is not in its /etc/passwd or /etc/group"),
            "add the account, or name the user by number",
        ),
        StartupError::CommandNotFound(command) => (
            format!("the command {command} is not in the image, or is a broken symlink"),
            match command.as_str() {
                "source" => "this shell has no `source`: use `.`, or run the script with bash",
                _ if command.ends_with('\r') => LINE_ENDINGS,
                _ => "copy it into the last stage, or fix ENTRYPOINT, CMD or PATH",
            },
        ),
        StartupError::FileNotFound(file) => (
            format!("the command needs {}, which is not in the image", file.display()),
            "copy it into the last stage or, if it is mounted, declare its folder as a VOLUME",
        ),
        StartupError::PermissionDenied(file) => (
            format!("{user} may not access or run {}, which the command needs", file.display()),
            "make it executable, and keep it and what it links to out of /root",
        ),
        StartupError::NoInterpreter(file, interpreter) => {
            let (file, name) = (file.display(), interpreter.escape_debug());
            let message = format!("{file} needs the interpreter {name}, which is not in the image");
            let copy = "copy the interpreter into the last stage, at the path where it was built";
            (message, if interpreter.ends_with('\r') { LINE_ENDINGS } else { copy })
        }
        StartupError::NoShebang(file) => (
            format!("{} cannot be run: it is text with no #! line", file.display()),
            "start it with a line such as #!/bin/sh",
        ),
        StartupError::Damaged(file, cause) => (
            format!("{} cannot be run: {cause}", file.display()),
            match cause {
                ExecutableError::LfsPointer => "run `git lfs pull` before the build",
                ExecutableError::Elf(_) => "copy or download it again",
            },
        ),
        StartupError::ArchMismatch(file, arch) => (
            format!("{} was built for {}, not the image's processor", file.display(), arch.name()),
            "build or download it for the image's platform",
        ),
        StartupError::DoesNotLoad(file, libraries) => (
            match &libraries[..] {
                [] => format!("{} cannot bind to its libraries", file.display()),
                names => format!("{} cannot find {}", file.display(), list_first(names, 3)),
            },
            "pass it to --program to see the cause and the fix",
        ),
    }
}

/// Reports that `user` cannot read an environment that the image's command or `PATH` uses. `denied`
/// is `prefix` itself, or the first unreadable file or folder of a package.
pub fn unreadable_environment(prefix: &Path, denied: &Path, user: &str) -> Finding {
    let (message, folder) = if denied == prefix {
        (format!("{user} may not read the environment {}", prefix.display()), prefix)
    } else {
        let site = denied.ancestors().find(|it| paths::file_name(it).ends_with("-packages"));
        let message = format!("{user} may not read {}, and so cannot import it", denied.display());
        (message, site.unwrap_or(denied))
    };
    let chmod = ["chmod".as_ref(), "-R".as_ref(), "a+rX".as_ref(), folder.as_os_str()];
    let summary = "make it readable by all, and move it if a folder above it is private";
    Finding::error(Code::ImageCannotStart, message)
        .evidence(Evidence { user, file: Some(paths::text(denied)) })
        .fix(Fix::new(summary, [Step::run_as_root(chmod)]))
}
