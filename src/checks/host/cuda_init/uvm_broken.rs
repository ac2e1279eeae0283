//! `uvm-broken`: `cuInit` reports an unknown error, although `nvidia_uvm` looks right.

use super::{PossibleCause, is_linux, was_called};
use crate::checks::host::fixes::{on_host, reload_uvm};
use crate::checks::{Code, Finding};
use crate::machine::host::Host;

pub const CAUSE: PossibleCause = PossibleCause {
    name: "nvidia_uvm in a bad state",
    results: &[999],
    can_check: |host| is_linux(host) && was_called(host),
    check,
};

fn check(host: &Host) -> Option<Finding> {
    let message = "nvidia_uvm is in a bad state, as happens after a suspend";
    let fix = on_host(host, "stop what uses the GPUs, and load nvidia_uvm again", reload_uvm(host));
    Some(Finding::error(Code::UvmBroken, message).likely().fix(fix))
}
