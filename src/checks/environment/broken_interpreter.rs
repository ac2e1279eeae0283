//! `broken-interpreter`: a `bin/python` that cannot start.

use std::ffi::OsStr;

use serde::Serialize;

use crate::checks::{Code, Finding, Fix, Step};
use crate::source::paths;
use crate::stack::survey::Survey;
use crate::stack::survey::interpreter::InterpreterError;

#[derive(Serialize)]
struct Evidence<'a> {
    base_prefix: &'a str,
}

pub fn check(survey: &Survey) -> Option<Finding> {
    let installation = &survey.environment.installation;
    let (path, defect) =
        (&installation.interpreter.as_ref()?.path, survey.interpreter_error.as_ref()?);
    let state = match defect {
        InterpreterError::DanglingSymlink => "is a link to a Python that is not there".into(),
        InterpreterError::PermissionDenied => {
            "is a link to a Python that this user may not reach".into()
        }
        InterpreterError::NotExecutable => "may not be executed".into(),
        InterpreterError::Damaged(damage) => format!("cannot be run: {damage}"),
        InterpreterError::NoLoader(loader) => {
            format!(
                "cannot be run: its ELF interpreter, {}, is absent or unusable",
                loader.display()
            )
        }
        InterpreterError::NoStandardLibrary => "cannot find or read its standard library".into(),
        InterpreterError::UncertainStandardLibrary(_) => return None,
    };

    let python = installation.versioned_name().unwrap_or_else(|| "python3".into());
    let base_prefix = &paths::text(&installation.base_prefix);
    let restore = Fix::advice(match defect {
        InterpreterError::PermissionDenied => {
            format!("let this user enter {base_prefix} and its parents")
        }
        InterpreterError::NotExecutable => "make it executable for this user".into(),
        InterpreterError::NoLoader(loader) => {
            format!("install the C library that has {}", loader.display())
        }
        _ => format!("install {python} at {base_prefix} again"),
    });
    // `--clear` deletes everything in the prefix, and one that is no venv may be a home folder.
    let can_recreate = installation.is_virtual
        && matches!(defect, InterpreterError::DanglingSymlink | InterpreterError::PermissionDenied);
    let recreate = can_recreate.then(|| {
        let venv = [&python, "-m", "venv", "--clear"].map(OsStr::new);
        let step = Step::run(venv.into_iter().chain([installation.prefix.as_os_str()]));
        Fix::new("recreate the environment, then install its packages again", [step])
    });
    let finding = Finding::error(Code::BrokenInterpreter, format!("{} {state}", path.display()))
        .at(path, None)
        .detail("made from", base_prefix)
        .evidence(Evidence { base_prefix });
    Some(finding.fix(restore).fixes(recreate))
}
