//! Adds to a finding what the driver wrote to the kernel's log.

use serde::Serialize;

use crate::checks::host::fixes::{on_host, read_driver_log};
use crate::checks::{Cause, Finding, Fix, Step};
use crate::machine::host::Host;
use crate::matrix::kernel_messages::{self, Xid};
use crate::matrix::{KernelMessage, Recovery};

#[derive(Serialize)]
struct Evidence<'a> {
    kernel_log: [&'a str; 1],
}

/// Returns whether the log has a known message that says why the driver failed.
pub fn has_failure(host: &Host) -> bool {
    find_root_cause(host.kernel_log_lines().iter()).is_some()
}

/// Returns the line that best says why the driver failed. The table lists causes before effects.
fn find_root_cause<'a>(
    lines: impl Iterator<Item = &'a String>,
) -> Option<(&'a str, &'static KernelMessage)> {
    let known = lines.filter_map(|line| Some((line.as_str(), kernel_messages::recognise(line)?)));
    // Any stray library of another release logs this, whatever made the driver fail since.
    let known = known.filter(|(_, message)| message.text != "API mismatch");
    known.min_by_key(|(_, known)| kernel_messages::all().position(|it| std::ptr::eq(it, *known)))
}

/// Adds the driver's reason for a failure, or else a fix that says where to read it. Given the PCI
/// `address` of a card, skips the lines about other cards.
pub fn explain(host: &Host, mut finding: Finding, address: Option<&str>) -> Finding {
    let slot = address.and_then(|address| address.split('.').next()).unwrap_or_default();
    let lines = || host.kernel_log_lines().iter().filter(|line| line.contains(slot));
    let worst = lines().filter_map(|line| Xid::parse(line)).max_by_key(|xid| xid.recovery());
    let (line, meaning, fix) = if let Some(xid) = worst.filter(needs_attention) {
        finding = finding.explains([Cause::Xid(xid.slot.into())]);
        (xid.line, kernel_messages::xid(xid.number).map(|it| &it.meaning), recover(host, xid))
    } else if let Some((line, message)) = find_root_cause(lines()) {
        (line, Some(&message.meaning), read_driver_log(host, &message.action))
    } else {
        let summary = "read the driver's reason; a GPU that is lost or stuck needs a reboot";
        return finding.fix(read_driver_log(host, summary));
    };
    let finding = finding.detail("log", line).details("", meaning.cloned());
    finding.evidence(Evidence { kernel_log: [line] }).fix(fix)
}

/// Returns whether an Xid error calls for a reset or a reboot. An unknown number is taken to.
pub fn needs_attention(xid: &Xid) -> bool {
    xid.recovery().is_none_or(|recovery| recovery >= Recovery::ResetGpu)
}

pub fn recover(host: &Host, xid: Xid) -> Fix {
    let Xid { slot, number, .. } = xid;
    let Some(recovery) = xid.recovery() else {
        let summary =
            format!("look Xid {number} up in NVIDIA's catalogue, with the lines around it");
        return read_driver_log(host, &summary);
    };
    let command: &[&str] = match recovery {
        Recovery::None | Recovery::RestartProgram => return Fix::advice(recovery.advice()),
        Recovery::ResetGpu => &["nvidia-smi", "--gpu-reset", &format!("--id={slot}.0")],
        Recovery::Reboot => &["reboot"],
    };
    on_host(host, recovery.advice(), [Step::run_as_root(command)])
}
