//! `driver-log`: libcuda wrote to standard error during a probe that finished.

use serde::Serialize;

use crate::checks::{Code, Finding};
use crate::machine::host::Host;

#[derive(Serialize)]
struct Evidence<'a> {
    stderr: &'a str,
}

pub fn check(host: &Host) -> Option<Finding> {
    let cuda = host.probes.as_ref()?.cuda.as_ref()?;
    let note = Finding::note(Code::DriverLog, "libcuda wrote to standard error");
    (cuda.is_complete() && !cuda.stderr.is_empty()).then(|| with_stderr(note, &cuda.stderr))
}

pub(super) fn with_stderr(finding: Finding, stderr: &str) -> Finding {
    let lines = stderr.lines().filter(|line| !line.is_empty()).map(str::to_owned);
    finding.details("stderr", lines).evidence(Evidence { stderr })
}
