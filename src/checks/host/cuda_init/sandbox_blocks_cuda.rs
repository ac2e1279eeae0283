//! `sandbox-blocks-cuda`: a sandbox denies libcuda a system call, or a writable `/proc`.

use serde::Serialize;

use super::{PossibleCause, was_called};
use crate::checks::{Code, Finding, Fix, Step};
use crate::machine::host::{ExecutionContext, Host};

pub const CAUSE: PossibleCause =
    PossibleCause { name: "a sandbox", results: &[304], can_check: was_called, check };

#[derive(Serialize)]
struct Evidence {
    proc_is_writable: bool,
    has_seccomp_filter: bool,
}

fn check(host: &Host) -> Option<Finding> {
    let ExecutionContext { proc_is_writable, has_seccomp_filter, .. } = host.context;
    let error = |message| Finding::error(Code::SandboxBlocksCuda, message).likely();
    let finding = if proc_is_writable {
        let filter = if has_seccomp_filter { "a filter is" } else { "no filter is" };
        let trace = Step::run(["strace", "-f", "--failed-only", "stackcheck", "host"]);
        let allow =
            "let libcuda use clone, pipe2, eventfd2 and /proc; this command shows what is refused";
        error("a sandbox or a limit refuses libcuda a system call")
            .detail("seccomp", format!("{filter} in force"))
            .fix(Fix::new(allow, [trace]))
    } else {
        let remount = ["sh", "-c", "mount -o remount,bind,rw /proc || mount -t proc proc /proc"];
        error("/proc is read-only or absent")
            .detail("why", "libcuda names its threads by writing to /proc/self/task")
            .fix(Fix::new("give the sandbox a writable /proc", [Step::run_as_root(remount)]))
    };
    Some(finding.evidence(Evidence { proc_is_writable, has_seccomp_filter }))
}
