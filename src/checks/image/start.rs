//! Whether a container would start, and whether the image had anything to check.

use std::path::Path;

use serde::Serialize;

use crate::checks::{Code, Finding, Fix, Severity, Step};
use crate::native::program::Damage;
use crate::source::paths;
use crate::stack::survey::start::{Blocked, Obstacle, Stake};
use crate::text::some;

/// Field names are keys of the JSON report, and so never change.
#[derive(Serialize)]
struct Evidence<'a> {
    user: &'a str,
    file: Option<String>,
}

pub fn cannot_start(Blocked { obstacle, stake, script }: &Blocked, user: &str) -> Finding {
    let user = if user.is_empty() { "root" } else { user };
    let (message, fix) = describe(obstacle, user);
    let (severity, effect) = match stake {
        Stake::Fatal => (Severity::Error, None),
        Stake::Partial => (Severity::Warning, Some("the command fails, and the rest carries on")),
        Stake::Uncertain => (Severity::Warning, Some("the command fails if it is run")),
    };
    let script = script.as_deref().filter(|script| Some(*script) != obstacle.file());
    Finding::new(severity, Code::ImageCannotStart, message)
        .details("run by", script.map(paths::text))
        .details("effect", effect.map(str::to_owned))
        .evidence(Evidence { user, file: obstacle.file().map(paths::text) })
        .fix(Fix::advice(fix))
}

/// The message and the fix.
fn describe(obstacle: &Obstacle, user: &str) -> (String, &'static str) {
    const LINE_ENDINGS: &str = "save the script with Unix line endings";
    match obstacle {
        Obstacle::UnknownUser => (
            format!("its USER, {user}, is not in its /etc/passwd or /etc/group"),
            "add the account, or name the user by number",
        ),
        Obstacle::NoCommand(word) => (
            format!("its command, {word}, is not in it, or is a link to what is not"),
            match word.as_str() {
                "source" => {
                    "write `.` for `source`, which this shell lacks, or run the script with bash"
                }
                _ if word.ends_with('\r') => LINE_ENDINGS,
                _ => "copy it into the last stage, or fix ENTRYPOINT, CMD or PATH",
            },
        ),
        Obstacle::NoFile(file) => (
            format!("its command needs {}, which is not in it", file.display()),
            "copy it into the last stage or, if it is mounted, declare its folder as a VOLUME",
        ),
        Obstacle::Forbidden(file) => (
            format!("{user} may not reach or run {}, with which it starts", file.display()),
            "make it executable, and keep it and what it links to out of /root",
        ),
        Obstacle::NoInterpreter(file, named) => (
            format!("{} starts with {}, which is not in it", file.display(), named.escape_debug()),
            match named.ends_with('\r') {
                true => LINE_ENDINGS,
                false => "copy that into the last stage, at the path where it was built",
            },
        ),
        Obstacle::NoShebang(file) => (
            format!("{} cannot be run: it is text with no #! line", file.display()),
            "start it with a line such as #!/bin/sh",
        ),
        Obstacle::Damaged(file, damage) => (
            format!("{} cannot be run: {damage}", file.display()),
            match damage {
                Damage::LfsPointer => "run `git lfs pull` before the build",
                Damage::Elf(_) => "copy or download it again",
            },
        ),
        Obstacle::OtherProcessor(file, machine) => (
            format!(
                "{} was built for {}, which is not the image's processor",
                file.display(),
                machine.name()
            ),
            "build or download it for the image's platform",
        ),
        Obstacle::DoesNotLoad(file, libraries) => (
            match &libraries[..] {
                [] => format!("{} cannot bind to its libraries", file.display()),
                names => format!("{} cannot find {}", file.display(), some(names, 3)),
            },
            "name it with --program, which gives the cause and the fix",
        ),
    }
}

/// For an environment that the image's command or `PATH` leads to. `closed` is the environment
/// itself, or the first of its packages' files and folders that the user may not read.
pub fn closed_environment(prefix: &Path, closed: &Path, user: &str) -> Finding {
    let (message, opened) = match closed == prefix {
        true => (format!("{user} may not read the environment {}", prefix.display()), prefix),
        false => (
            format!("{user} may not read {}, and so cannot import it", closed.display()),
            closed
                .ancestors()
                .find(|it| paths::file_name(it).ends_with("-packages"))
                .unwrap_or(closed),
        ),
    };
    let open =
        Step::run_as_root(["chmod".as_ref(), "-R".as_ref(), "a+rX".as_ref(), opened.as_os_str()]);
    Finding::error(Code::ImageCannotStart, message)
        .evidence(Evidence { user, file: Some(paths::text(closed)) })
        .fix(Fix::new("open it to all, and move it if a folder above it is closed", [open]))
}

pub fn nothing_checked() -> Finding {
    Finding::error(
        Code::NothingChecked,
        "no Python environment and no CUDA program was found in it",
    )
    .fix(Fix::advice("name one with --env or --program; for a base image, waive nothing-checked"))
}
