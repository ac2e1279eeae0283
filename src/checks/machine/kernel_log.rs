//! What the driver's lines in the kernel's log add to a diagnosis, and its Xid errors.

use itertools::Itertools;

use super::evidence::Evidence;
use super::remedies::on_host;
use crate::checks::{Check, Code, Finding, Fix, Severity, Skipped, Step};
use crate::machine::host::{Host, KernelLog};
use crate::matrix::kernel_messages::{self, Xid};
use crate::matrix::{KernelMessage, Recovery};
use crate::report::Report;

pub(super) fn say_if_unread(host: &Host, report: &mut Report) {
    if let Some(KernelLog::Unreadable(why)) = &host.kernel_log {
        let reason = format!("the driver's messages and Xid errors were not read ({why})");
        report.add_skipped(Skipped { check: Check::KernelLog, reason, is_routine: true });
    }
}

/// The line that best says why the driver failed: the table lists causes before their effects.
pub(super) fn reason(host: &Host) -> Option<(&str, &'static KernelMessage)> {
    reason_among(host.logged().iter())
}

fn reason_among<'a>(
    lines: impl Iterator<Item = &'a String>,
) -> Option<(&'a str, &'static KernelMessage)> {
    let known = lines.filter_map(|line| Some((line.as_str(), kernel_messages::recognise(line)?)));
    // A stray library of another release leaves this behind on a driver that has since failed otherwise.
    let known = known.filter(|(_, message)| message.text != "API mismatch");
    known
        .min_by_key(|(_, message)| kernel_messages::all().position(|it| std::ptr::eq(it, *message)))
}

/// For a failure that only the driver can explain: gives its reason, or else says where to read it.
/// With an `address`, lines about other cards are passed over.
pub(super) fn explain(host: &Host, finding: Finding, address: Option<&str>) -> Finding {
    let is_about_it =
        |line: &&String| address.is_none_or(|address| line.contains(slot_of(address)));
    let lines = || host.logged().iter().filter(is_about_it);
    let worst = lines().filter_map(|line| Xid::parse(line)).max_by_key(|xid| xid.recovery());
    let (line, meaning, fix) = match (worst.filter(needs_attention), reason_among(lines())) {
        (Some(xid), _) => {
            let meaning = kernel_messages::xid(xid.number).map(|known| known.meaning.clone());
            (xid.line, meaning, recover(host, xid))
        }
        (None, Some((line, message))) => {
            let fix = on_host(host, &message.action, [read_log()]);
            (line, Some(message.meaning.clone()), fix)
        }
        (None, None) => {
            let summary = "read the driver's reason; a GPU that is lost or stuck needs a reboot";
            return finding.fix(on_host(host, summary, [read_log()]));
        }
    };
    finding
        .detail("log", line)
        .details("", meaning)
        .evidence(Evidence::Logged { kernel_log: vec![line] })
        .fix(fix)
}

/// One finding for each GPU that has logged any. A GPU whose Xid another finding quotes is left out.
pub(super) fn xid_errors(host: &Host, report: &Report) -> Vec<Finding> {
    let is_quoted = |slot: &str| {
        let details = report.findings.iter().flat_map(|finding| &finding.details);
        details.filter_map(|detail| Xid::parse(&detail.text)).any(|xid| xid.slot == slot)
    };
    let xids = host.logged().iter().filter_map(|line| Xid::parse(line));
    let by_gpu =
        xids.into_group_map_by(|xid| xid.slot).into_iter().sorted_by_key(|(slot, _)| *slot);
    by_gpu
        .filter(|(slot, _)| !is_quoted(slot))
        .filter_map(|(_, xids)| of_gpu(host, &xids))
        .collect()
}

fn of_gpu(host: &Host, xids: &[Xid]) -> Option<Finding> {
    let worst = *xids.iter().rev().max_by_key(|xid| (needs_attention(xid), xid.recovery()))?;
    // The log does not show a reset, so an old error may have been dealt with.
    let severity = if needs_attention(&worst) { Severity::Warning } else { Severity::Note };
    let meaning = kernel_messages::xid(worst.number).map(|known| known.meaning.clone());
    let message = format!("the GPU at {} has logged Xid {} since boot", worst.slot, worst.number);
    let finding = Finding::new(severity, Code::GpuXid, message)
        .details("means", meaning)
        .details("log", xids.iter().map(|xid| xid.line.to_owned()))
        .evidence(Evidence::Xids {
            address: worst.slot,
            xids: xids.iter().map(|xid| xid.number).collect(),
        })
        .evidence(Evidence::Logged { kernel_log: xids.iter().map(|xid| xid.line).collect() });
    Some(finding.fix(recover(host, worst)))
}

/// An unknown number is not taken for a harmless one.
fn needs_attention(xid: &Xid) -> bool {
    xid.recovery().is_none_or(|recovery| recovery >= Recovery::ResetGpu)
}

fn recover(host: &Host, xid: Xid) -> Fix {
    let Some(recovery) = xid.recovery() else {
        let summary =
            format!("look Xid {} up in NVIDIA's catalogue, with the lines around it", xid.number);
        return on_host(host, &summary, [read_log()]);
    };
    let step = match recovery {
        Recovery::None | Recovery::RestartProgram => return Fix::advice(recovery.advice()),
        Recovery::ResetGpu => {
            Step::run_as_root(["nvidia-smi", "--gpu-reset", &format!("--id={}.0", xid.slot)])
        }
        Recovery::Reboot => Step::run_as_root(["reboot"]),
    };
    on_host(host, recovery.advice(), [step])
}

fn read_log() -> Step {
    Step::run_as_root(["sh", "-c", "dmesg | grep NVRM"])
}

fn slot_of(address: &str) -> &str {
    address.split('.').next().unwrap_or(address)
}
