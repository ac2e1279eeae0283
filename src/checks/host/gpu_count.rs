//! `gpu-count`: the number of usable GPUs is not the one that `--expect-gpus` gives.

use itertools::Itertools;
use serde::Serialize;

use super::shared::visible_devices::{self, VARIABLE, VisibleDevices};
use super::shared::{Unbound, describe_card};
use super::{find_cuda_failure, fixes};
use crate::checks::{Check, Code, Finding, Findings, Fix, Skipped, Step};
use crate::machine::host::Host;
use crate::text::count;

#[derive(Serialize)]
struct Evidence {
    expected: usize,
    found: usize,
}

pub fn check(host: &Host, expected: usize) -> Findings {
    let skip = |reason| Findings::of(Skipped::new(Check::GpuCount, reason));
    if find_cuda_failure(host).is_some() {
        return skip("CUDA does not initialise");
    }
    let Some(total) = host.gpu_count() else { return skip("CUDA did not count the GPUs") };
    // CUDA applies the variable itself. A count from the files does not.
    let visible = VisibleDevices::parse(host).filter(|_| host.cuda().is_none());
    let found = visible.map_or(total, |visible| total.min(visible.valid.len()));
    Findings::of((found != expected).then(|| wrong_count(host, expected, found)))
}

/// Checks a machine that was described, of which at most the number of GPUs is known.
pub fn check_target(expected: Option<usize>, found: Option<usize>) -> Findings {
    match (expected, found) {
        (Some(expected), Some(found)) if expected != found => {
            let gpus = count(found, "GPU");
            let message = format!("the target has {gpus}, not the {expected} expected");
            let fix = Fix::advice("`stackcheck host --target SNAPSHOT` shows where its GPUs went");
            let finding = Finding::error(Code::GpuCount, message).fix(fix);
            Findings::of(finding.evidence(Evidence { expected, found }))
        }
        (Some(_), None) => {
            let reason = "only a machine or a snapshot has a number of GPUs";
            Findings::of(Skipped::new(Check::GpuCount, reason))
        }
        _ => Findings::default(),
    }
}

fn wrong_count(host: &Host, expected: usize, found: usize) -> Finding {
    let message = format!("expected {}, but found {found}", count(expected, "GPU"));
    let mut finding = Finding::error(Code::GpuCount, message);
    let unbound = host.pci.unbound().cloned().collect_vec();
    if found < expected {
        if let Some(value) = host.variable(VARIABLE) {
            finding = finding.detail("hidden", format!("{VARIABLE} is {value:?}"));
            finding = finding.fix(visible_devices::show_all(host, expected));
        }
        if !unbound.is_empty() {
            finding = finding.details("taken", unbound.iter().map(describe_card));
            finding = finding.fix(fixes::reclaim_cards(host, &unbound));
        }
        let bound = host.pci.bound().count();
        if let Some(container) = host.context.container.filter(|_| bound > found) {
            finding = finding.detail("host", format!("has {}", count(bound, "GPU")));
            finding = finding.fixes(fixes::pass_devices(host, container));
        }
    }
    let accept = Step::run(["stackcheck", "host", "--expect-gpus", &found.to_string()]);
    let summary = format!("if that is intended, set the workload up for {}", count(found, "GPU"));
    finding
        .detail("bus", format!("has {}", count(host.pci.cards.len(), "NVIDIA GPU")))
        .evidence(Evidence { expected, found })
        .evidence(Unbound { unbound: &unbound })
        .fix(Fix::new(summary, [accept]))
}
