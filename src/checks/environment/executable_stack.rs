//! `executable-stack`: a file that asks for an executable stack, which glibc 2.41 and later refuse.

use std::path::Path;

use itertools::Itertools;

use crate::checks::{Code, Fault, Finding, Fix, Remedy, Step, describe_groups};
use crate::native::loader::LoadErrorKind;
use crate::stack::survey::{LabelledPath, Survey};
use crate::text::{list, list_first};

pub fn check(survey: &Survey) -> Vec<Finding> {
    let refused =
        survey.failures().filter(|it| matches!(it.failure, LoadErrorKind::ExecutableStack));
    let faults = refused.map(|failure| {
        let fault = Fault::new(Code::ExecutableStack, survey.file_name(failure.file));
        fault.in_load(&failure).remedies([Remedy::Newer])
    });
    describe_groups([faults.collect()], survey, describe)
}

fn describe(faults: &[Fault<LabelledPath>], survey: &Survey) -> Finding {
    let files = faults.iter().map(|file| file.relative.clone()).unique().collect_vec();
    let (glibc, names) = (list(survey.platform.glibc), list_first(&files, 2));
    let message = format!("glibc {glibc} refuses {names}, for asking for an executable stack");

    // Patching in place would write through a hard link, into uv's cache and other environments.
    let patch = faults.iter().map(|file| &file.path).unique().flat_map(|path| {
        let patched = path.with_added_extension("patched");
        [&["patchelf", "--clear-execstack", "--output"][..], &["mv"]].map(|command| {
            Step::run(command.iter().map(Path::new).chain([patched.as_path(), path]))
        })
    });
    let summary = "clear the flag, which is nearly always set by accident (patchelf 0.18 or later)";
    let allow = Step::set("GLIBC_TUNABLES", "glibc.rtld.execstack=2");
    Finding::from_faults(faults, message)
        .files(&files)
        .fix(Fix::new(summary, patch))
        .fix(Fix::new("allow executable stacks, which weakens the process", [allow]))
}
